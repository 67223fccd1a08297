package manual

type (
	Message  struct{ Text string }
	ToolCall struct {
		ID    string
		Risky bool
	}
)

var (
	room, callID     string
	question, report string
	message          Message
	t                *writegate.Turn
	call             *writegate.Call
	calls            []ToolCall
	tool             func(ToolCall) writegate.Effect[string]
	answer           func(context.Context, *writegate.Turn, int, Message) error
	addCredits       func(int) func(context.Context, writegate.DB) (int, error)
	assistant        *writegate.TurnType[Message, struct{}]
	research         *writegate.TurnType[string, string]
	id               string
)

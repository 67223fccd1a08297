package manual

type (
	Announcement struct{ ChannelID string }
	Receipt      struct{}
	ToolCall     struct{ ID string }
)

var (
	tenant, id  string
	callID      string
	t           *writegate.Turn
	calls       []ToolCall
	tool        func(ToolCall) writegate.Effect[string]
	call        *writegate.Call
	a           Announcement
	bot         *discord.Bot
	draft       func(context.Context) (string, error)
	saveReceipt func(discord.Receipt) func(context.Context, writegate.DB) (Receipt, error)
)

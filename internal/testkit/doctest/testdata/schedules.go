package manual

type Digest struct{ User string }

var (
	call   *writegate.Call
	digest *writegate.TurnType[Digest, struct{}]
	kit    *gatetest.Kit
	owners func(context.Context, writegate.DB) (map[string]string, error)
)

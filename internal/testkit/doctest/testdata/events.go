package manual

type (
	Patch    struct{ GuildID string }
	Guild    struct{ ID string }
	Settings struct{}
)

var (
	tenant, guildID string
	server          *http.Server
	turn            *writegate.Turn
	askModel        func(context.Context) <-chan string
	indexer         writegate.Sink
	guildOf         func(context.Context, *writegate.Call, Guild) (string, error)
	canWatch        func(context.Context, *writegate.Call, Guild, string) error
	loadSettings    func(context.Context, writegate.DB, string) (Settings, error)
)

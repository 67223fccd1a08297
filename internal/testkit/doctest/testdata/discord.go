package manual

type (
	Patch        struct{}
	Settings     struct{}
	Announcement struct{ ChannelID string }
)

var (
	login   *discord.Login
	bot     *discord.Bot
	guildOf func(context.Context, *writegate.Call, Patch) (string, error)
)

package demo

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	netmail "net/mail"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/discord"
	"github.com/writegate/writegate/mail"
)

const (
	announceTurn  = "guild.announce"
	maxRecipients = 100
	// maxAddress is SMTP's limit, in bytes.
	maxAddress = 254
	// The names of the steps begin with these.
	postIn, mailTo = "post in ", "mail to "
)

type announcement struct {
	inGuild
	Text      string   `json:"text"`
	ChannelID string   `json:"channel_id"`
	MailTo    []string `json:"mail_to"`
}

func (a *App) mountAnnouncements() error {
	announce, err := writegate.DefineTurn(a.gate, writegate.TurnSpec[announcement, struct{}]{Name: announceTurn, Run: a.deliver})
	if err != nil {
		return err
	}
	if err := a.defineChannelCheck(); err != nil {
		return err
	}
	spec := writegate.Spec[announcement, created]{
		Name:        "guild.announcement.send",
		MaxBody:     128 << 10,
		Parse:       a.parseAnnouncement,
		Tenant:      guildOf[announcement],
		Resource:    guildResource[announcement],
		Authorize:   a.canAnnounce,
		Idempotency: &writegate.Idempotency[announcement]{Required: true},
		Execute: func(ctx context.Context, c *writegate.Call, in announcement) (created, error) {
			id, err := announce.Start(ctx, c, in, writegate.StartOptions{})
			return created{id}, err
		},
	}
	if !a.config.Development {
		// By user, since anyone can make more guilds.
		byUser := func(c *writegate.Call, _ announcement) string { return "announce " + c.Actor().String() }
		spec.RateLimit = &writegate.RateLimit[announcement]{Limit: 30, Window: time.Hour, Key: byUser}
	}
	own := append([]error{discord.CodeBotMissingPermission, discord.CodeNotTextChannel}, managerErrors...)
	return mount(a, "POST /api/guilds/{guildID}/announcements", http.StatusAccepted, spec, own...)
}

// deliver runs again from the top after a crash, and Perform then skips what was sent.
func (a *App) deliver(ctx context.Context, t *writegate.Turn, in announcement) (none struct{}, _ error) {
	// The process that accepted it may have had other settings.
	if err := a.checkSenders(in); err != nil {
		return none, fmt.Errorf("this process lacks the settings for a bot or for mail: %w", err)
	}
	var failures error
	if in.ChannelID != "" {
		_, failures = writegate.Perform(ctx, t, postIn+in.ChannelID, a.config.Bot.Message(in.ChannelID, in.Text))
	}
	firstLine, _, _ := strings.Cut(strings.TrimSpace(in.Text), "\n")
	for _, to := range in.MailTo {
		// One refusal does not cost the others their mail. Once the turn is suspended
		// or in doubt, Perform sends nothing more and the run's result is ignored.
		letter := mail.Message{To: []string{to}, Subject: fmt.Sprintf("%.80s", firstLine), Text: in.Text}
		_, err := writegate.Perform(ctx, t, mailTo+to, a.config.Mail.Message(letter))
		failures = errors.Join(failures, err)
	}
	if failures != nil {
		return none, writegate.Permanent(failures)
	}
	return none, nil
}

func (a *App) parseAnnouncement(_ context.Context, _ *writegate.Call, in *announcement) error {
	err := checkLength("text", &in.Text, 1, 2000)
	if err == nil && strings.TrimSpace(in.Text) == "" {
		err = writegate.Invalid("text", "It must not be blank.")
	}
	if in.ChannelID = strings.TrimSpace(in.ChannelID); in.ChannelID != "" && !discord.ValidID(in.ChannelID) {
		err = errors.Join(err, writegate.Invalid("channel_id", "It must be a channel's id, which is a number such as 1234567890."))
	}
	return errors.Join(err, parseRecipients(&in.MailTo), a.checkSenders(*in))
}

// parseRecipients drops repeats, so that nobody gets the mail twice.
func parseRecipients(list *[]string) error {
	if len(*list) > maxRecipients {
		return writegate.Invalid("mail_to", fmt.Sprintf("It may have at most %d addresses.", maxRecipients))
	}
	var distinct []string
	seen := map[string]bool{}
	for i, to := range *list {
		to = strings.TrimSpace(to)
		parsed, err := netmail.ParseAddress(to)
		if err != nil || len(to) > maxAddress || !isLine(to) || (mail.Message{To: []string{to}}).Validate() != nil {
			return writegate.Invalid("mail_to", fmt.Sprintf("Entry %d, “%.60s”, is not an address such as ada@example.com.", i+1, to))
		}
		if key := strings.ToLower(parsed.Address); !seen[key] {
			seen[key], distinct = true, append(distinct, to)
		}
	}
	*list = distinct
	return nil
}

func (a *App) checkSenders(in announcement) (err error) {
	if in.ChannelID != "" && a.config.Bot == nil {
		err = writegate.Invalid("channel_id", "This service has no Discord bot. Its operator must set WRITEGATE_DISCORD_BOT_TOKEN.")
	}
	if len(in.MailTo) > 0 && a.config.Mail == nil {
		err = errors.Join(err, writegate.Invalid("mail_to", "This service cannot send mail. Its operator must set WRITEGATE_SMTP_URL."))
	}
	return err
}

// canAnnounce checks the channel too: the bot is in many guilds, and would post in any.
func (a *App) canAnnounce(ctx context.Context, c *writegate.Call, in announcement) error {
	if err := a.requireManager(ctx, c); err != nil || in.ChannelID == "" {
		return err
	}
	if !discord.ValidID(in.GuildID) {
		if a.config.Development {
			return nil
		}
		return writegate.Invalid("channel_id", "This guild is not a Discord server, so it has no channels.")
	}
	request := writegate.Request{Actor: c.Actor(), Tenant: c.Tenant(), Locale: c.Locale(), RequestID: c.RequestID()}
	_, err := a.checkChannel.Do(ctx, request, in.ChannelID)
	return err
}

// defineChannelCheck gives the bot's questions a rate limit, by making them an action
// without a route. The announcement's own limit comes after Authorize, too late to
// keep one user from spending what Discord allows the bot.
func (a *App) defineChannelCheck() (err error) {
	if a.config.Bot == nil {
		return nil
	}
	byUser := func(c *writegate.Call, _ string) string { return "check channel " + c.Actor().String() }
	a.checkChannel, err = writegate.Define(a.gate, writegate.Spec[string, struct{}]{
		Name:        "guild.channel.check",
		Authorize:   writegate.Anyone[string],
		RateLimit:   &writegate.RateLimit[string]{Limit: 10, Window: time.Minute, Key: byUser},
		Transaction: writegate.Transaction[string, struct{}]{ReadOnly: true, None: true},
		Execute: func(ctx context.Context, c *writegate.Call, channelID string) (none struct{}, _ error) {
			need := discord.Need{ChannelID: channelID, ForMessage: true}
			if err := a.config.Bot.RequireUser(ctx, c, c.Tenant(), need); err != nil {
				return none, err
			}
			return none, a.config.Bot.Require(ctx, c, c.Tenant(), need)
		},
	})
	return err
}

package discord

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/writegate/writegate"
)

// UserHas returns an Authorize for an action whose tenant is a guild. It is
// Login.Require for that guild.
func UserHas[In any](l *Login, list ...Permission) func(context.Context, *writegate.Call, In) error {
	list = slices.Clone(list)
	return func(ctx context.Context, call *writegate.Call, _ In) error {
		return l.Require(ctx, call, call.Tenant(), list...)
	}
}

// Require allows a caller who is in the guild and holds all of list there, as
// Discord says now. It asks with the user's own token, so the bot need not be in
// the guild, but it sees neither channels nor time-outs: Bot.RequireUser does.
func (l *Login) Require(ctx context.Context, call *writegate.Call, guildID string, list ...Permission) error {
	if !isUser(call.Actor()) || !ValidID(guildID) {
		return localized(call, writegate.Deny(CodeMissingPermission))
	}
	guilds, err := l.Guilds(ctx, call.Actor().ID)
	if err != nil {
		return localized(call, err)
	}
	i := slices.IndexFunc(guilds, func(g Guild) bool { return g.ID == guildID })
	if i < 0 {
		return localized(call, writegate.Deny(CodeMissingPermission))
	}
	return localized(call, demand(CodeMissingPermission, guilds[i].Permissions, list))
}

// Need is what a member must have in a guild. The zero value asks only for
// membership.
type Need struct {
	Permissions []Permission
	// ChannelID, if set, is a channel or thread of that guild, which the member
	// must see and where the permissions must hold. In a thread, SendMessages
	// stands for SendMessagesInThreads.
	ChannelID string
	// AboveRole and AboveMember, if set, are ids that the member must outrank, as
	// for granting that role, or for kicking or banning that user.
	AboveRole, AboveMember string
}

// Require allows a call if the bot itself has what is needed, as Discord says now.
// It does not check the caller.
func (b *Bot) Require(ctx context.Context, call *writegate.Call, guildID string, need Need) error {
	id, err := b.userID(ctx)
	if err != nil {
		return localized(call, unavailable(err))
	}
	return localized(call, b.check(ctx, guildID, id, need, CodeBotMissingPermission))
}

// RequireUser allows a caller who has what is needed, as Discord tells the bot now.
// It needs no login, so it also serves a bot's commands. A guild or channel that
// the bot cannot see is refused like one that the caller cannot.
func (b *Bot) RequireUser(ctx context.Context, call *writegate.Call, guildID string, need Need) error {
	if !isUser(call.Actor()) {
		return localized(call, writegate.Deny(CodeMissingPermission))
	}
	return localized(call, b.check(ctx, guildID, call.Actor().ID, need, CodeMissingPermission))
}

func (b *Bot) userID(ctx context.Context) (string, error) {
	if id := b.id.Load(); id != nil {
		return *id, nil
	}
	user, err := b.api.currentUser(ctx, b.request(""))
	if err == nil {
		b.id.Store(&user.ID)
	}
	return user.ID, err
}

// errAbsent stands for whatever Discord does not have, or does not show the bot.
var errAbsent = errors.New("discord: not found")

func (b *Bot) check(ctx context.Context, guildID, userID string, need Need, code writegate.Code) error {
	var (
		g guild
		m member
		c *channel
	)
	err := b.get(ctx, &m, "GET /guilds/%s/members/%s", guildID, userID)
	if err == nil {
		err = b.get(ctx, &g, "GET /guilds/%s", guildID)
	}
	if err == nil && (g.ID != guildID || m.User.ID != userID || g.OwnerID == "" || len(g.Roles) == 0) {
		err = errors.New("discord: the answer is not the guild or member that was asked for")
	}
	if err == nil && need.ChannelID != "" {
		c, err = b.channel(ctx, guildID, need.ChannelID)
		if !slices.Contains(need.Permissions, ViewChannel) {
			need.Permissions = append([]Permission{ViewChannel}, need.Permissions...)
		}
	}
	switch {
	case errors.Is(err, errAbsent):
		return writegate.Deny(code)
	case err != nil:
		return unavailable(err)
	}
	if err := demand(code, g.permissions(m, c, time.Now()), need.Permissions); err != nil {
		return err
	}
	return b.checkRank(ctx, g, m, need)
}

func (b *Bot) checkRank(ctx context.Context, g guild, m member, need Need) error {
	if need.AboveRole != "" && !g.aboveRole(m, need.AboveRole) {
		return writegate.Deny(CodeRoleHierarchy).With("role_id", need.AboveRole)
	}
	if need.AboveMember == "" {
		return nil
	}
	var target member
	err := b.get(ctx, &target, "GET /guilds/%s/members/%s", g.ID, need.AboveMember)
	switch {
	case hasCode(err, codeUnknownMember):
		return nil // Somebody who has left has no rank, and can still be banned.
	case err != nil && !errors.Is(err, errAbsent):
		return unavailable(err)
	case target.User.ID != need.AboveMember || !g.aboveMember(m, target):
		return writegate.Deny(CodeRoleHierarchy).With("user_id", need.AboveMember)
	}
	return nil
}

// channel refuses one of another guild: the bot may well be able to post there,
// and the caller was only checked for this one.
func (b *Bot) channel(ctx context.Context, guildID, channelID string) (*channel, error) {
	var c, parent channel
	if err := b.get(ctx, &c, "GET /channels/%s", channelID); err != nil {
		return nil, err
	}
	if c.GuildID != guildID {
		return nil, errAbsent
	}
	if !c.isThread() {
		return &c, nil
	}
	err := b.get(ctx, &parent, "GET /channels/%s", c.ParentID)
	c.Overwrites = parent.Overwrites
	return &c, err
}

func (b *Bot) get(ctx context.Context, out any, route string, ids ...string) error {
	if slices.ContainsFunc(ids, func(id string) bool { return !ValidID(id) }) {
		return errAbsent
	}
	err := b.api.call(ctx, b.request(route, ids...), out)
	if hasCode(err, codeUnknownGuild, codeUnknownMember, codeUnknownUser, codeUnknownChannel, codeMissingAccess) {
		return errors.Join(errAbsent, err)
	}
	return err
}

// Package discord connects a gate to Discord: channel messages as an effect of a
// turn, login by OAuth2, and permission checks for an action's Authorize.
package discord

package discord

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"

	"golang.org/x/oauth2"
)

const formType = "application/x-www-form-urlencoded"

// errInvalidGrant is Discord's one answer for a code or refresh token that is
// used, expired, revoked or unknown.
var errInvalidGrant = errors.New("discord: invalid_grant")

// oauthClient talks to Discord's token endpoints.
type oauthClient struct {
	api    *api
	config oauth2.Config
}

func (o *oauthClient) exchange(ctx context.Context, code, verifier string) (grant, error) {
	return grantOf(o.config.Exchange(o.context(ctx, "login"), code, oauth2.VerifierOption(verifier)))
}

func (o *oauthClient) refresh(ctx context.Context, token string) (grant, error) {
	return grantOf(o.config.TokenSource(o.context(ctx, "refresh"), &oauth2.Token{RefreshToken: token}).Token())
}

// revoke ends every token of the authorization that token belongs to.
func (o *oauthClient) revoke(ctx context.Context, token string) error {
	credentials := url.QueryEscape(o.config.ClientID) + ":" + url.QueryEscape(o.config.ClientSecret)
	answer, err := o.api.ask(ctx, request{
		caller: "refresh", authorization: "Basic " + base64.StdEncoding.EncodeToString([]byte(credentials)),
		route: "POST /oauth2/token/revoke", contentType: formType,
		body: []byte(url.Values{"token": {token}, "token_type_hint": {"refresh_token"}}.Encode()),
	})
	if err == nil && answer.Status/100 != 2 {
		return &APIError{Status: answer.Status}
	}
	return err
}

// context sends x/oauth2's requests through the API's rate limits. Logins, which
// anybody can start, count apart from refreshes.
func (o *oauthClient) context(ctx context.Context, caller string) context.Context {
	return context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: tokenTransport{o.api, caller}})
}

type tokenTransport struct {
	api    *api
	caller string
}

// RoundTrip passes on no Location header, so the client follows no redirect.
func (t tokenTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	defer req.Body.Close()
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	answer, err := t.api.ask(req.Context(), request{
		caller: t.caller, authorization: req.Header.Get("Authorization"), route: "POST /oauth2/token", body: body, contentType: formType,
	})
	if err != nil {
		return nil, err
	}
	return &http.Response{
		StatusCode: answer.Status, Header: http.Header{"Content-Type": answer.Header.Values("Content-Type")},
		Body: io.NopCloser(bytes.NewReader(answer.Body)),
	}, nil
}

// oauthCode finds the likes of invalid_client, and nothing that could be a token.
var oauthCode = regexp.MustCompile(`^[a-z_]{1,30}$`)

// grantOf drops x/oauth2's own error, which quotes the answer's body.
func grantOf(t *oauth2.Token, err error) (grant, error) {
	if e, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		if e.ErrorCode == "invalid_grant" {
			return grant{}, errInvalidGrant
		}
		return grant{}, &APIError{Status: e.Response.StatusCode, Message: oauthCode.FindString(e.ErrorCode)}
	}
	if err != nil {
		return grant{}, err
	}
	return grant{t.AccessToken, t.RefreshToken, t.Expiry}, nil
}

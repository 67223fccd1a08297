package writegate_test

import (
	"context"
	"testing"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

func TestTheAuditLogNamesWhoLoggedIn(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		g := s.Gate(t, wg.Config{Secrets: []string{"a secret"}, Browser: &wg.Browser{BaseURL: "http://localhost"}})
		logIn := func(ctx context.Context, c *wg.Call, user string) (string, error) {
			_, err := c.Login(ctx, wg.User(user))
			return "", err
		}
		for _, c := range []struct {
			name        string
			caller      wg.Actor
			afterCommit bool
			want        [3]string
		}{
			{"anonymous", wg.Actor{}, false, [3]string{"anonymous", "user:ada", ""}},
			{"impersonate", wg.User("root"), false, [3]string{"impersonate", "user:root", "actor:user:ada"}},
			{"signup", wg.Actor{}, true, [3]string{"writegate.login", "user:ada", ""}},
		} {
			spec := wg.Spec[string, string]{
				Name: c.name, Scope: wg.NoTenant, Authentication: wg.AuthOptional("it logs in"), Authorize: wg.Anyone[string],
				Transaction: wg.Transaction[string, string]{None: !c.afterCommit}, Execute: logIn,
			}
			if c.afterCommit {
				spec.Execute = func(_ context.Context, c *wg.Call, user string) (string, error) {
					c.AfterCommit(func(ctx context.Context) error { _, err := logIn(ctx, c, user); return err })
					return "", nil
				}
			}
			action, err := wg.Define(g, spec)
			testkit.Must(t, err)
			_, err = action.Do(t.Context(), wg.Request{Actor: c.caller, RequestID: c.name}, "ada")
			testkit.Must(t, err)
			testkit.Eventually(t, c.name+" has its row", func() bool {
				page, _ := operator.New(g).SearchAudit(t.Context(), operator.AuditSearch{RequestID: c.name})
				return len(page.Rows) > 0 && c.want == [3]string{page.Rows[0].Action, page.Rows[0].Actor.String(), page.Rows[0].Resource.String()}
			})
		}
		testkit.Equal(t, "rows", s.Count(t, s.Table("audit")), 4)
	})
}

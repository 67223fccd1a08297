package discord_test

import (
	"testing"

	"github.com/writegate/writegate/internal/testkit"
)

func TestALoginIsAuditedUnderItsUser(t *testing.T) {
	testkit.Each(t, func(t *testing.T, db testkit.Site) {
		s := newSite(t, db)
		s.node()
		s.logIn(userID)
		testkit.Eventually(t, "the login has its row", func() bool {
			return db.Count(t, db.Table("audit")+` WHERE action = 'writegate.discord.login' AND address_hash <> '' AND actor_id = '`+userID+`'`) == 1
		})
	})
}

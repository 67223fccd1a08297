package simulate

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/testkit"
)

// touchy is an input and a result whose methods must not run either.
type touchy struct{}

func (touchy) MarshalJSON() ([]byte, error) {
	return nil, errors.New("the application's type was used")
}

type hostSpec = writegate.Spec[touchy, touchy]

// trap makes every callback in v fail the test, and fills in every optional part.
func trap(t *testing.T, v reflect.Value, path string) {
	switch v.Kind() {
	case reflect.Func:
		v.Set(reflect.MakeFunc(v.Type(), func([]reflect.Value) []reflect.Value {
			t.Errorf("the application's %s ran", path)
			panic(path)
		}))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		trap(t, v.Elem(), path)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				trap(t, value, path+"."+field.Name)
			}
		}
	}
}

// untouchable panics at any use of the store, and fails the test if it is observed.
type untouchable struct {
	store.Store
	t *testing.T
}

func (untouchable) Traits() store.Traits { return store.Traits{RowSecurity: true} }
func (u untouchable) Observe(_ context.Context, r writegate.Report) {
	u.t.Errorf("the observer heard of %s", r.Action)
}

var shapes = map[string]func(*hostSpec){
	"full":     func(*hostSpec) {},
	"optional": func(s *hostSpec) { s.Authentication = writegate.AuthOptional("why") },
	"open":     func(s *hostSpec) { s.Authentication, s.Idempotency = writegate.AuthNone("why"), nil },
	"hook":     func(s *hostSpec) { s.CSRF = writegate.CSRFOff("why") },
	"operator": func(s *hostSpec) { s.Operator, s.Idempotency.Required = true, true },
	"read": func(s *hostSpec) {
		*s = hostSpec{Authorize: s.Authorize, Execute: s.Execute, Authentication: writegate.AuthOptional("why")}
		s.Transaction.ReadOnly = true
	},
}

func host(t *testing.T, config writegate.Config) access.Outline {
	var log testkit.Log
	t.Cleanup(func() { testkit.Equal(t, "the log", log.String(), "") })
	config.Secrets, config.Logger, config.Observer = []string{"a secret that is long enough for production"}, log.Logger(), untouchable{t: t}
	gate := testkit.NewGate(t, store.NewSeal(untouchable{}), config)
	for name, shape := range shapes {
		var s hostSpec
		trap(t, reflect.ValueOf(&s).Elem(), "Spec")
		s.RateLimit.Limit, s.RateLimit.Window, s.Lease.Wait = 1, time.Minute, time.Hour
		shape(&s)
		s.Name = name
		_, err := writegate.Define(gate, s)
		testkit.Must(t, err)
	}
	return access.Of(gate).Outline()
}

func TestPlansAnswerAnyCombinationAndTouchNothing(t *testing.T) {
	for name, config := range map[string]writegate.Config{
		"sessions": {Browser: &writegate.Browser{BaseURL: "https://app.example.com"}, Owners: []writegate.Actor{writegate.User("1")}},
		"bare":     {},
	} {
		t.Run(name, func(t *testing.T) {
			gate := host(t, config)
			testkit.Equal(t, "actions", len(gate.Actions), len(shapes))
			describer := NewDescriber("no")
			for _, a := range gate.Actions {
				described, err := describer.Describe(gate, a)
				testkit.Must(t, err)
				theatre, err := newSimulator(gate, a, "no")
				testkit.Must(t, err)
				defer theatre.close()
				random := rand.New(rand.NewPCG(1, 2))
				for range 500 {
					conditions := someConditions(random)
					got, want := described.Plan.Answer(conditions...), theatre.run(conditions...)
					if !got.same(want) || want.Code == "internal_error" {
						t.Errorf("%s %v: the plan says %+v, and a run %+v", a.Name, conditions, got, want)
					}
				}
			}
		})
	}
}

func someConditions(random *rand.Rand) (chosen []Condition) {
	flags := Flags()
	for range 1 + random.IntN(6) {
		c := flags[random.IntN(len(flags))].Condition
		chosen = append(compatible(chosen, c), c)
	}
	return chosen
}

func TestAGateWithoutASecretHasOriginsButNoSessions(t *testing.T) {
	gate := testkit.NewGate(t, store.NewSeal(untouchable{}), writegate.Config{
		Environment: writegate.Development, Browser: &writegate.Browser{BaseURL: "http://localhost"},
	})
	_, err := writegate.Define(gate, hostSpec{
		Name: "write", Scope: writegate.NoTenant, Authorize: writegate.Anyone[touchy],
		Execute: func(context.Context, *writegate.Call, touchy) (touchy, error) { return touchy{}, nil },
	})
	testkit.Must(t, err)
	outline := access.Of(gate).Outline()
	described, err := NewDescriber("no").Describe(outline, outline.Actions[0])
	testkit.Must(t, err)
	testkit.Equal(t, "the caller", described.Caller, "a user whom the application's authenticator identifies")
	for condition, code := range map[Condition]string{CSRFInvalid: "", SessionExpired: "authentication_required", OriginDeny: "origin_not_allowed"} {
		testkit.Equal(t, string(condition), described.Plan.Answer(condition).Code, code)
	}
}

func TestMessagesAreTheApplications(t *testing.T) {
	gate := host(t, writegate.Config{Messages: map[string]map[writegate.Code]string{"en": {"no": "Ask a manager."}}})
	described, err := NewDescriber("no").Describe(gate, gate.Actions[0])
	testkit.Must(t, err)
	testkit.Equal(t, "a denial", described.Plan.Answer(PermissionDeny), Outcome{Stage: "permit", Code: "no", Status: 403, Message: "Ask a manager."})
}

func TestOnlyActionsWithTheSameSettingsShareARehearsal(t *testing.T) {
	one, other := host(t, writegate.Config{}), host(t, writegate.Config{})
	for i, a := range one.Actions {
		for j, b := range other.Actions {
			reflect.ValueOf(b.Spec).Elem().FieldByName("Name").SetString("renamed")
			testkit.Equal(t, a.Name+" shares with "+b.Name, shapeOf(a) == shapeOf(b), i == j)
		}
	}
	other.Actions[0].Authorize = writegate.Anyone[touchy]
	testkit.Equal(t, "it shares with one for anyone", shapeOf(one.Actions[0]) == shapeOf(other.Actions[0]), false)
}

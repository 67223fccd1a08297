// Package manual declares what the snippets assume. Every page gets this file.
package manual

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/admin"
	"github.com/writegate/writegate/console"
	"github.com/writegate/writegate/discord"
	"github.com/writegate/writegate/gatetest"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/mail"
	"github.com/writegate/writegate/natsgate"
	"github.com/writegate/writegate/openapi"
	"github.com/writegate/writegate/operator"
	"github.com/writegate/writegate/otelgate"
	"github.com/writegate/writegate/postgres"
	"github.com/writegate/writegate/realtime"
	"github.com/writegate/writegate/redisgate"
	"github.com/writegate/writegate/sqlite"
	"github.com/writegate/writegate/webhook"
)

var (
	ctx  context.Context
	gate *writegate.Gate
	mux  *http.ServeMux
)

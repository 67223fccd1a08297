// Command upgrade is the old node of scripts/check-upgrade, which builds it against a
// release. e2e/chaos drives it, and is itself the new node.
package main

import (
	"os"

	"github.com/writegate/writegate/e2e/chaos/service"
)

func main() { os.Exit(service.Main(service.ReleasedAgents, nil)) }

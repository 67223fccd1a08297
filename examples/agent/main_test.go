package main

import (
	"context"
	"fmt"
	"os"
)

func Example() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Println(err)
	}
	// Output:
	// model: reads "Please refund order 7."
	// model: reads "order 7 cost 40"
	// reviewer: approved
	// payments: refunded 40
	// model: reads "refunded 40"
	// chat: Your refund is on its way.
	// model: reads "Thanks!"
	// chat: You are welcome.
}

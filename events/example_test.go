package events_test

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"agentwall/events"
)

// This reads a log, and totals it as a run's summary does.
func Example() {
	file := strings.NewReader(`
{"time":"2026-01-02T03:04:05.000Z","type":"deny","proto":"dns","host":"example.org","count":3,"hint":"allow example.org"}
{"time":"2026-01-02T03:04:06.000Z","type":"refused","reason":"timeout","method":"POST","url":"https://example.com/pay"}
`)
	var tally events.Tally
	for lines := json.NewDecoder(file); lines.More(); {
		var e events.Event
		if err := lines.Decode(&e); err != nil {
			log.Fatal(err)
		}
		fmt.Println(e.Type, e.Target())
		tally.Add(e)
	}
	fmt.Printf("%+v\n", tally.Counters())
	// Output:
	// deny example.org
	// refused POST https://example.com/pay
	// {RequestsBlocked:3 ConfirmationsRefused:1 BudgetsExhausted:0}
}

func ExampleLoop() {
	loop := events.NewLoop(events.JSONLines(os.Stdout))
	loop.Post(events.Event{Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Type: events.Budget, Reason: "sent"})
	if err := loop.Close(time.Minute); err != nil {
		log.Fatal(err)
	}
	// Output: {"time":"2026-01-02T03:04:05.000Z","type":"budget","reason":"sent"}
}

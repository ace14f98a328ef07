package why

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"agentwall/events"
	"agentwall/internal/textenc"
)

const (
	// hookDelay is how long after a tool call's end its hook may come to ask.
	hookDelay = 3 * time.Second
	// usualCall stands for the length of a call where Claude Code does not give it.
	usualCall = time.Minute
)

// ClaudeHook answers a hook of Claude Code's that follows a tool call, with the denials that fell within the call. With
// none it writes nothing, so that the wall is not blamed for an ordinary failure.
func ClaudeHook(in io.Reader, out io.Writer, latest []events.Event, now time.Time) error {
	call := struct {
		Event  string  `json:"hook_event_name"`
		Millis float64 `json:"duration_ms"`
	}{Millis: float64(usualCall.Milliseconds())}
	if err := json.NewDecoder(in).Decode(&call); err != nil {
		return fmt.Errorf("read the hook's JSON from standard input: %w", err)
	}
	began := now.Add(-hookDelay - time.Duration(call.Millis)*time.Millisecond)
	text := Text(slices.DeleteFunc(slices.Clone(latest), func(e events.Event) bool { return e.Time.Before(began) }), now)
	if text == "" {
		return nil
	}
	type output struct {
		Event   string `json:"hookEventName"`
		Context string `json:"additionalContext"`
	}
	return textenc.WriteJSON(out, struct {
		Output output `json:"hookSpecificOutput"`
	}{output{call.Event, text}})
}

package report

import (
	"cmp"
	"fmt"
	"time"

	"agentwall/events"
	"agentwall/internal/control"
	"agentwall/internal/report/preview"
)

// Subject says what a question is about, escaped and with passwords masked.
func Subject(q control.Question) string {
	if q.URL == "" {
		return fmt.Sprintf("%s:%d", Escape(q.Host), q.Port)
	}
	if q.Names != (events.Names{}) {
		return Escape(q.Operation + " " + preview.URL(q.URL) + " (" + q.Names.String() + ")")
	}
	return Escape(q.Method + " " + preview.URL(q.URL))
}

// Body returns the start of a held request's body, escaped. It is decoded and masked unless the wall is an older one.
func Body(q control.Question) string { return Escape(cmp.Or(q.Preview, q.Body)) }

// Waited says how long a question has waited and how long it has left, or nothing if the wall is an older one.
func Waited(q control.Question, now time.Time) string {
	if q.Asked.IsZero() {
		return ""
	}
	return fmt.Sprintf("held %v, %v left", now.Sub(q.Asked).Truncate(time.Second), max(q.Deadline.Sub(now), 0).Round(time.Second))
}

// Package pace bounds the time that a wall's own processes give to what is slow or endless.
package pace

import (
	"time"

	"golang.org/x/time/rate"
)

// Debt is how far the work that was reserved on l has run ahead of its rate and burst.
func Debt(l *rate.Limiter) time.Duration {
	return time.Duration(max(0, -l.Tokens()) * float64(time.Second) / float64(l.Limit()))
}

// Rest sleeps off a debt that is worth a wake-up.
func Rest(l *rate.Limiter) {
	if debt := Debt(l); debt > 20*time.Millisecond {
		time.Sleep(debt)
	}
}

// Within runs f, and gives up waiting for it after limit.
func Within(limit time.Duration, f func()) (finished bool) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}

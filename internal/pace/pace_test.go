package pace

import (
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
)

func TestRestKeepsToTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := rate.NewLimiter(10, 50)
		takes := func(pieces int, want time.Duration) {
			t.Helper()
			start := time.Now()
			for range pieces {
				Rest(m)
				m.Reserve()
			}
			if got := time.Since(start) + Debt(m); got != want {
				t.Errorf("%d pieces took %v, want %v", pieces, got, want)
			}
		}
		takes(0, 0)
		takes(50, 0)
		takes(30, 3*time.Second)
		time.Sleep(time.Hour) // which saves up one burst, and no more
		takes(60, time.Second)
	})
}

func TestWithin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nap := func() { time.Sleep(2 * time.Second) }
		if Within(time.Second, nap) || !Within(3*time.Second, nap) {
			t.Error("only the longer limit should have been enough")
		}
	})
}

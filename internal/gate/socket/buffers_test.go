package socket

import (
	"runtime"
	"testing"
	"time"
)

func TestLargeBuffersAreFewAndNoneIsLost(t *testing.T) {
	var held [][]byte
	large := 0
	for range 2 * mostBulk {
		b := GetSized(1 << 30)
		if held = append(held, b); len(b) > BufferSize {
			large++
		}
	}
	if large != mostBulk {
		t.Errorf("%d large buffers were lent, not %d", large, mostBulk)
	}
	runtime.KeepAlive(held)
	// They are never put back, as when a connection is closed with bytes unread.
	for late := time.Now().Add(time.Minute); len(GetSized(1<<30)) == BufferSize; runtime.GC() {
		if time.Now().After(late) {
			t.Fatal("no large buffer is lent any more")
		}
	}
}

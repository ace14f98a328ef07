package terminal

import (
	"io"
	"os"
	"testing"

	"github.com/creack/pty"
)

func TestColour(t *testing.T) {
	master, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer master.Close()
	defer tty.Close()
	null, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer null.Close()
	for _, c := range []struct {
		name, term, noColour string
		w                    io.Writer
		want                 bool
	}{
		{"a terminal", "xterm", "", tty, true},
		{"NO_COLOR", "xterm", "1", tty, false},
		{"a dumb terminal", "dumb", "", tty, false},
		{"another device", "xterm", "", null, false},
		{"a nil file", "xterm", "", (*os.File)(nil), false},
		{"no file", "xterm", "", io.Discard, false},
	} {
		t.Setenv("TERM", c.term)
		t.Setenv("NO_COLOR", c.noColour)
		if got := Colour(c.w); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}

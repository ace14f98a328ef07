package terminal

import (
	"io"
	"os"

	"golang.org/x/term"
)

// Colour reports whether text for w may be coloured: w is a capable terminal, and NO_COLOR is not set.
func Colour(w io.Writer) bool {
	f, ok := w.(*os.File)
	if !ok || !colourWanted() {
		return false
	}
	// File.Fd would clear O_NONBLOCK on a description that other processes share.
	raw, err := f.SyscallConn()
	if err != nil {
		return false
	}
	var is bool
	_ = raw.Control(func(fd uintptr) { is = term.IsTerminal(int(fd)) })
	return is
}

func colourWanted() bool { return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" }

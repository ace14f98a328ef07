package terminal

import (
	"bytes"
	"time"

	"golang.org/x/sys/unix"
)

// linger is how long a shared terminal stays ours after the command last wanted it, and how long a line lies
// unread before it is taken to be the command's.
const linger = 250 * time.Millisecond

// stopPatience is how long the output of a background job that has set its modes waits for the job to be stopped.
// Only one that ignores SIGTTOU waits that long.
const stopPatience = 5 * time.Second

func (r *Relay) ptyModes() *unix.Termios {
	modes, err := unix.IoctlGetTermios(r.master, unix.TCGETS)
	if err != nil {
		return &r.initial
	}
	return modes
}

// changedModes reports whether the command has set modes of its own, such as raw or no echo.
func (r *Relay) changedModes() bool {
	now, was := r.ptyModes(), &r.initial
	return now.Iflag != was.Iflag || now.Oflag != was.Oflag || now.Lflag != was.Lflag || now.Cc != was.Cc
}

// claim makes the terminal raw once the command or a prompt wants it. Until then its keys signal our whole job, and
// what is typed ahead stays there for the shell. A shared terminal is given back between uses.
func (r *Relay) claim(now time.Time) {
	switch {
	case r.paused:
	case !r.foreground():
		r.closePrompt("")
		r.saved, r.waiting = nil, time.Time{} // the modes are the foreground job's now
		if r.stopSent || r.master < 0 {
			return
		}
		if r.changedModes() {
			r.stopSent, r.withheld = true, now.Add(stopPatience)
			r.hooks.Stop(unix.SIGTTOU)
		} else if hasReader(r.master) {
			r.stopSent = true
			r.hooks.Stop(unix.SIGTTIN)
		}
	case !r.shared && (r.saved != nil || r.initial.Lflag&unix.ICANON == 0):
		r.take()
	case len(r.prompts.queue) > 0 || r.changedModes() || hasReader(r.master) || r.unclaimedLine(now):
		r.lastUse = now
		r.take()
		r.followOutputModes()
	case now.Sub(r.lastUse) > linger && len(r.output) == 0:
		r.release()
	}
}

// unclaimedLine reports whether a line has been typed that no other process reads. A command that waits for its
// standard input with poll gives no other sign of wanting it.
func (r *Relay) unclaimedLine(now time.Time) bool {
	if r.saved != nil || !r.readsStdin || !readable(r.fd) {
		r.waiting = time.Time{}
		return false
	}
	if r.waiting.IsZero() {
		r.waiting = now
	}
	modes, err := unix.IoctlGetTermios(r.fd, unix.TCGETS)
	return err == nil && modes.Lflag&unix.ICANON != 0 && now.Sub(r.waiting) > linger
}

// showing reports whether the command's output may go to the terminal now. A background job that has set its modes
// would have been stopped before it drew anything.
func (r *Relay) showing() bool {
	return !r.prompts.open && !r.paused && time.Now().After(r.withheld)
}

func (r *Relay) take() {
	if r.saved != nil {
		return
	}
	modes, err := unix.IoctlGetTermios(r.fd, unix.TCGETS)
	if err != nil {
		return
	}
	r.flushAll(tick) // it was queued for the present modes
	r.saved, r.withheld, r.waiting = modes, time.Time{}, time.Time{}
	// Raw mode would turn a waiting end-of-file key into a NUL, so whole lines are read first.
	var ahead []byte
	for modes.Lflag&unix.ICANON != 0 && len(ahead) < len(r.buffer) && readable(r.fd) {
		n, err := unix.Read(r.fd, r.buffer)
		if err != nil {
			break
		}
		if ahead = append(ahead, r.buffer[:n]...); n == 0 {
			ahead = append(ahead, modes.Cc[unix.VEOF])
		}
	}
	r.setRaw()
	if modes.Lflag&unix.ICANON != 0 && readable(r.fd) {
		n, _ := unix.Read(r.fd, r.buffer)
		ahead = append(ahead, r.buffer[:max(n, 0)]...)
	}
	if len(r.prompts.queue) > 0 {
		return // a prompt discards type-ahead
	}
	r.input = append(r.input, ahead...)
	if modes.Lflag&r.ptyModes().Lflag&unix.ECHO != 0 {
		r.echoed = bytes.ReplaceAll(ahead, []byte{modes.Cc[unix.VEOF]}, nil)
		r.echoed = bytes.ReplaceAll(r.echoed, []byte("\n"), []byte("\r\n"))
	}
	r.resize()
}

func (r *Relay) setRaw() {
	raw := makeRaw(*r.saved)
	if r.shared && addsCR(r.ptyModes()) {
		// The rest of the pipeline writes bare newlines to this terminal.
		raw.Oflag = r.saved.Oflag
	}
	_ = unix.IoctlSetTermios(r.fd, unix.TCSETS, &raw)
	r.rawModes = raw
}

// followOutputModes keeps a shared terminal's newline handling in step with the pty's.
func (r *Relay) followOutputModes() {
	if r.shared && r.saved != nil && addsCR(r.saved) && addsCR(&r.rawModes) != addsCR(r.ptyModes()) {
		r.setRaw()
	}
}

func (r *Relay) release() {
	if r.saved == nil {
		return
	}
	modes, err := unix.IoctlGetTermios(r.fd, unix.TCGETS)
	// Modes that another member of the pipeline has set since are that member's to undo.
	if err == nil && r.foreground() && (!r.shared || modes.Lflag == r.rawModes.Lflag) {
		_ = unix.IoctlSetTermios(r.fd, unix.TCSETS, r.saved)
	}
	r.saved = nil
}

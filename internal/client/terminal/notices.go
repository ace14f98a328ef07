package terminal

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxHeld = 200
	// rowPatience is how long a line of ours waits for the command to finish its own.
	rowPatience = 200 * time.Millisecond
	// alertGap is the least time between two notifications.
	alertGap = 10 * time.Second
)

// notices are our own lines on their way to the terminal.
type notices struct {
	lines     []string
	dropped   int
	since     time.Time // when the oldest line came
	alert     string    // the newest line that no notification has told of
	unalerted int
	lastAlert time.Time
}

func (n *notices) pending() bool { return len(n.lines) > 0 }

// Print shows a line, which must be safe for a terminal, as soon as that disturbs nothing. While a full-screen
// program has the terminal the line is held back, and a notification tells of it. Print reports false if the
// relay has ended.
func (r *Relay) Print(line string) (taken bool) {
	r.change(func() {
		n := &r.notices
		if taken = r.master >= 0; !n.pending() {
			n.since = time.Now()
		}
		if len(n.lines) < maxHeld {
			n.lines = append(n.lines, line)
		} else {
			n.dropped++
		}
		n.alert = line
		n.unalerted++
	})
	return taken
}

// fullScreen reports whether the command is drawing the screen itself. A shell's line editor also reads keys one
// by one, but leaves the signal keys to the terminal.
func (r *Relay) fullScreen() bool {
	return r.screen.alternate || r.ptyModes().Lflag&(unix.ICANON|unix.ISIG) == 0
}

func (r *Relay) showNotices(now time.Time) {
	n := &r.notices
	if !n.pending() || r.paused || r.prompts.open || r.screen.state != ground || len(r.output) > 1<<16 {
		return
	}
	if r.fullScreen() {
		if n.unalerted > 0 && now.Sub(n.lastAlert) >= alertGap {
			text := n.alert
			if n.unalerted > 1 {
				text += fmt.Sprintf(" (and %d more)", n.unalerted-1)
			}
			r.emit(notification(os.Getenv, text))
			n.unalerted, n.lastAlert = 0, now
		}
		return
	}
	editing := r.ptyModes().Lflag&unix.ICANON == 0
	switch size := r.size(); {
	case editing && r.screen.midRow && !r.screen.lost && len(colours().ReplaceAll(r.screen.row, nil)) < int(size.Col):
		// The line goes above the shell's prompt, and what has been typed there stays.
		row := string(r.screen.row)
		r.emit("\r\x1b[K")
		r.screen.newRow()
		r.printNotices()
		r.screen.feed([]byte(row))
		r.emit(row)
	case !r.screen.midRow || now.Sub(n.since) >= rowPatience:
		r.printNotices()
	}
}

func (r *Relay) printNotices() {
	n := &r.notices
	if !n.pending() {
		return
	}
	if n.dropped > 0 {
		n.lines = append(n.lines, fmt.Sprintf("agentwall: %d more lines were held back and are not shown", n.dropped))
	}
	r.freshRow()
	r.emit(strings.Join(n.lines, "\r\n") + "\r\n")
	*n = notices{lastAlert: n.lastAlert}
}

func (r *Relay) freshRow() {
	if r.screen.midRow {
		r.emit("\r\n")
	}
	r.screen.newRow()
}

var colours = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;]*m") })

// notification returns what makes the user's terminal raise a desktop notification, and ring its bell in case it
// cannot. It draws nothing.
func notification(getenv func(string) string, line string) string {
	line = strings.TrimPrefix(colours().ReplaceAllString(line, ""), "agentwall: ")
	text := strings.Map(func(c rune) rune {
		switch {
		case c == ';':
			return ',' // a field separator
		case c < ' ' || c > '~':
			return '?'
		}
		return c
	}, line)
	text = text[:min(len(text), 200)]

	var seq string
	name, program := getenv("TERM"), getenv("TERM_PROGRAM")
	switch {
	case name == "xterm-kitty" || getenv("KITTY_WINDOW_ID") != "":
		seq = "\x1b]99;;agentwall: " + text + "\x1b\\"
	case program == "iTerm.app" || getenv("LC_TERMINAL") == "iTerm2":
		seq = "\x1b]9;agentwall: " + text + "\a"
	case program == "WezTerm" || getenv("WEZTERM_PANE") != "" || name == "xterm-ghostty" ||
		getenv("GHOSTTY_RESOURCES_DIR") != "" || strings.HasPrefix(name, "foot") || strings.HasPrefix(name, "rxvt") ||
		getenv("VTE_VERSION") != "" || getenv("KONSOLE_VERSION") != "":
		seq = "\x1b]777;notify;agentwall;" + text + "\x1b\\"
	}
	if seq != "" && getenv("TMUX") != "" {
		seq = "\x1bPtmux;" + strings.ReplaceAll(seq, "\x1b", "\x1b\x1b") + "\x1b\\"
	}
	return seq + "\a"
}

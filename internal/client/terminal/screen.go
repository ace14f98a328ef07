package terminal

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
)

// privateModes are the DEC modes that could hide a prompt or type into it, with the value that is safe.
var privateModes = [...]struct {
	number int
	safe   bool
}{
	{6, false}, {7, true}, {25, true}, {69, false}, // origin, wrapping, cursor, side margins
	{9, false}, {1000, false}, {1001, false}, {1002, false}, {1003, false}, // mouse
	{1004, false}, {2004, false}, {2026, false}, // focus reports, bracketed paste, held updates
	{2031, false}, {2048, false}, {9001, false}, // theme reports, size reports, Windows key events
}

// maxRow is the longest row of output that is kept to be drawn again.
const maxRow = 1024

// A screen follows the command's output, to know what state it has left the terminal in.
type screen struct {
	scanner
	alternate bool
	unsafe    [len(privateModes)]bool
	region    string // the sequence that set the scrolling region, if one is set
	palette   []byte // the sequences that redefined colours
	kitty     bool   // it has used the kitty keyboard protocol
	vt52      bool

	midRow bool   // the cursor has passed text on its row
	row    []byte // the text, colours and erasures since the last newline
	lost   bool   // row is not all that was drawn
}

func (s *screen) feed(p []byte) {
	for _, b := range p {
		switch s.step(b) {
		case plain:
			switch {
			case b == '\n':
				s.newRow()
			case b == '\r', b == '\b':
				s.keep(b)
			case b >= ' ', b == '\t':
				s.midRow = true
				s.keep(b)
			}
		case wide:
			s.midRow = true
			s.keep(s.sequence...)
		case sequence:
			s.apply(s.sequence)
		}
	}
}

func (s *screen) newRow() { s.row, s.midRow, s.lost = s.row[:0], false, false }

func (s *screen) keep(p ...byte) {
	if s.lost = s.lost || len(s.row) > maxRow; !s.lost {
		s.row = append(s.row, p...)
	}
}

func (s *screen) apply(seq []byte) {
	final := seq[len(seq)-1]
	switch seq[1] {
	case 'c':
		*s = screen{scanner: s.scanner}
	case '<':
		s.vt52 = false
	case ']':
		// One sequence can both set a colour and ask for another, and its number may have leading zeros.
		code, rest, _ := bytes.Cut(seq[2:], []byte(";"))
		number, _ := strconv.Atoi(string(code))
		onlyAsks := len(bytes.Trim(rest, "0123456789;?\a\x1b\\")) == 0
		if (number == 4 || number == 10 || number == 11) && !onlyAsks {
			if len(s.palette) > 4*maxSequence {
				s.palette = s.palette[:0]
			}
			s.palette = append(s.palette, seq...)
		}
	case '[':
		if len(seq) < 3 {
			return
		}
		switch lead := seq[2]; {
		case lead == '?' && (final == 'h' || final == 'l'):
			for number := range strings.SplitSeq(string(seq[3:len(seq)-1]), ";") {
				n, _ := strconv.Atoi(number)
				s.setMode(n, final == 'h')
			}
		case final == 'u' && (lead == '>' || lead == '='):
			s.kitty = true
		case lead >= '<' && lead <= '?':
		case final == 'r' && len(seq) == 3:
			s.region = ""
		case final == 'r' && seq[len(seq)-2] != '$':
			s.region = string(seq)
		case strings.IndexByte("mKCDP@", final) >= 0:
			s.keep(seq...)
		default:
			s.lost = true
		}
	}
}

func (s *screen) setMode(number int, on bool) {
	switch number {
	case 47, 1047, 1049:
		s.alternate = on
		if !on {
			s.newRow()
		}
	case 2:
		s.vt52 = !on
	}
	for i, mode := range privateModes {
		if mode.number == number {
			s.unsafe[i] = on != mode.safe
		}
	}
}

// abort ends whatever sequence or character the terminal is in the middle of.
const abort = "\x18\x1b\\"

const (
	enterAlternate = "\x1b[?1049h"
	leaveAlternate = "\x1b[?1049l"
	clearScreen    = "\x1b[H\x1b[2J"
)

func setMode(number int, on bool) string {
	if on {
		return fmt.Sprintf("\x1b[?%dh", number)
	}
	return fmt.Sprintf("\x1b[?%dl", number)
}

// interrupt returns what makes the terminal obey escape sequences again.
func (s *screen) interrupt() string {
	out := abort
	if s.vt52 {
		out += "\x1b<"
	}
	return out + "\x1b[4i" // the printer gets no more of the output
}

// neutral returns what makes text legible and keys plain. It does not rely on having understood the command's
// output, except where a reset would disturb a terminal that needs none. With home, it may move the cursor.
func (s *screen) neutral(home bool) string {
	out := "\x1b[0m\x1b(B\x0f\x1b[2l\x1b[4l" // attributes, character set, keyboard lock, insertion
	for _, mode := range privateModes {
		if mode.number != 6 || home {
			out += setMode(mode.number, mode.safe)
		}
	}
	if home {
		out += "\x1b[r"
	}
	if len(s.palette) > 0 {
		out += "\x1b]104\x1b\\\x1b]110\x1b\\\x1b]111\x1b\\"
	}
	if s.kitty {
		out += "\x1b[>0u"
	}
	return out
}

// confined reports whether text may be kept to a part of the screen.
func (s *screen) confined() bool { return s.region != "" || s.unsafe[0] || s.unsafe[3] }

// reinstate undoes neutral.
func (s *screen) reinstate() string {
	out := string(s.palette) + s.region
	if s.kitty {
		out += "\x1b[<u"
	}
	for i, mode := range privateModes {
		if s.unsafe[i] {
			out += setMode(mode.number, !mode.safe)
		}
	}
	return out
}

// unfinished returns the start of the sequence or character that the command is in the middle of.
func (s *screen) unfinished() []byte {
	if s.state == ground {
		return nil
	}
	return s.sequence
}

// tidy returns what a program that was killed would have sent on its way out.
func (s *screen) tidy() string {
	var out string
	if s.kitty {
		out += "\x1b[=0u"
	}
	if s.confined() {
		out += "\x1b7\x1b[r\x1b8"
	}
	if s.alternate {
		out += leaveAlternate
		s.setMode(1049, false)
	}
	for i, mode := range privateModes {
		if s.unsafe[i] {
			out += setMode(mode.number, mode.safe)
		}
	}
	if out != "" {
		out += "\x1b[0m"
	}
	return out
}

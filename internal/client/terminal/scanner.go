package terminal

const (
	esc = 0x1b
	bel = 0x07
	can = 0x18
	sub = 0x1a

	// maxSequence is how much of one escape sequence is remembered.
	maxSequence = 4096
)

type scanState uint8

const (
	ground scanState = iota
	inRune
	inEscape
	inCSI
	inString    // OSC, DCS, APC, PM, SOS, or the title of screen and tmux
	inStringEnd // after an ESC in a string
)

// A token is what one byte completed.
type token uint8

const (
	partial  token = iota
	plain          // this byte alone: ASCII text or a control character
	wide           // a UTF-8 character, in scanner.sequence
	sequence       // an escape sequence, in scanner.sequence
)

// A scanner finds the boundaries of characters and escape sequences in a stream of bytes, as a terminal would.
type scanner struct {
	state    scanState
	missing  int    // bytes that the current character still needs
	sequence []byte // the current or last one, cut at maxSequence
}

func (s *scanner) step(b byte) token {
	if s.state == inRune && b&0xc0 != 0x80 {
		s.state = ground
	}
	if s.state == ground {
		return s.begin(b)
	}
	if s.state == inStringEnd && b != '\\' && s.sequence[1] != 'P' {
		// An ESC abandons any string but a DCS, in which tmux passes whole sequences through.
		s.begin(esc)
	}
	if b == esc && (s.state == inEscape || s.state == inCSI) {
		return s.begin(b)
	}
	if len(s.sequence) < maxSequence {
		s.sequence = append(s.sequence, b)
	}
	done := false
	switch s.state {
	case inRune:
		if s.missing--; s.missing == 0 {
			s.state = ground
			return wide
		}
	case inEscape:
		switch first := len(s.sequence) == 2; {
		case first && b == '[':
			s.state = inCSI
		case first && (b == ']' || b == 'P' || b == '_' || b == '^' || b == 'X' || b == 'k'):
			s.state = inString
		default:
			done = b >= 0x30
		}
	case inCSI:
		done = b >= 0x40 && b <= 0x7e
	case inString:
		if b == esc {
			s.state = inStringEnd
		}
		done = b == bel && s.sequence[1] == ']'
	case inStringEnd:
		s.state, done = inString, b == '\\'
	}
	if done || b == can || b == sub {
		s.state = ground
		return sequence
	}
	return partial
}

func (s *scanner) begin(b byte) token {
	switch {
	case b == esc:
		s.state = inEscape
	case b >= 0xc2 && b <= 0xdf:
		s.state, s.missing = inRune, 1
	case b >= 0xe0 && b <= 0xef:
		s.state, s.missing = inRune, 2
	case b >= 0xf0 && b <= 0xf4:
		s.state, s.missing = inRune, 3
	default:
		return plain
	}
	s.sequence = append(s.sequence[:0], b)
	return partial
}

package terminal

import "testing"

// A colour that went unnoticed could make a prompt invisible beneath a forged one.
func TestEveryChangeOfColourIsNoticed(t *testing.T) {
	for sequence, changes := range map[string]bool{
		"\x1b]10;#000000\a": true, "\x1b]10;#000000;?\a": true, "\x1b]010;black\x1b\\": true, "\x1b]4;1;?;7;rgb:0/0/0\a": true,
		"\x1b]11;?\a": false, "\x1b]4;1;?\x1b\\": false, "\x1b]0;a title\a": false,
	} {
		var s screen
		if s.apply([]byte(sequence)); (len(s.palette) > 0) != changes {
			t.Errorf("%q: recorded %q", sequence, s.palette)
		}
	}
}

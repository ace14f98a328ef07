package label

import (
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns text as UTF-8 with no byte order mark. It reads UTF-16 where a mark announces it, and takes any byte
// that is not UTF-8 for Latin-1.
func Decode(text []byte) []byte {
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text) // neither decoder can fail
	if utf8.Valid(text) {
		return text
	}
	out := make([]byte, 0, len(text))
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if size == 1 {
			r = rune(text[0])
		}
		out, text = utf8.AppendRune(out, r), text[size:]
	}
	return out
}

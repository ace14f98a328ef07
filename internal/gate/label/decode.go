package label

import (
	"bytes"
	"encoding/binary"
	"unicode/utf16"
	"unicode/utf8"
)

// Decode returns text as UTF-8 with no byte order mark. It reads UTF-16 where a mark announces it, and takes any byte
// that is not UTF-8 for Latin-1.
func Decode(text []byte) []byte {
	if rest, ok := bytes.CutPrefix(text, []byte("\xff\xfe")); ok {
		return fromUTF16(rest, binary.LittleEndian)
	}
	if rest, ok := bytes.CutPrefix(text, []byte("\xfe\xff")); ok {
		return fromUTF16(rest, binary.BigEndian)
	}
	if text = bytes.TrimPrefix(text, []byte("\ufeff")); utf8.Valid(text) {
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

func fromUTF16(text []byte, order binary.ByteOrder) []byte {
	units := make([]uint16, len(text)/2)
	for i := range units {
		units[i] = order.Uint16(text[2*i:])
	}
	return []byte(string(utf16.Decode(units)))
}

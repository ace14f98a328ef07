// Package textenc deals with encodings at the edges: files as editors save them, and JSON that a terminal may show.
package textenc

import (
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns text with Unix line ends, and with no byte order mark or DOS end mark. UTF-16 is read where a mark
// announces it. Other bytes, such as Latin-1, are kept for the caller to judge.
func Decode(data []byte) string {
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), string(data)) // neither decoder can fail
	text = strings.TrimSuffix(strings.TrimLeft(text, "\ufeff"), "\x1a")
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
}

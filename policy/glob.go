package policy

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// A globList is the value of an option such as tool=: patterns in which * is any text, and percent escapes stand
// for their bytes.
type globList struct {
	text  string
	globs [][][]byte // of each pattern, the parts between its stars
}

func parseGlobs(key, value string) (*globList, error) {
	list := &globList{text: value}
	if value[0] == '"' || value[0] == '\'' {
		return nil, errorf("%s= takes no quotes", key).try("write a blank as %%20")
	}
	for pattern := range strings.SplitSeq(value, ",") {
		if pattern == "" {
			return nil, errorf("%s= has an empty item", key).try("separate items with a comma and no blank")
		}
		var parts [][]byte
		for part := range strings.SplitSeq(pattern, "*") {
			parts = append(parts, []byte(decode(part)))
		}
		list.globs = append(list.globs, parts)
	}
	return list, nil
}

// matchesAnything reports whether a pattern is nothing but stars.
func (l *globList) matchesAnything() bool {
	return slices.ContainsFunc(l.globs, func(parts [][]byte) bool {
		return !slices.ContainsFunc(parts, func(part []byte) bool { return len(part) > 0 })
	})
}

// matches takes time in proportion to the text, which may be megabytes.
func (l *globList) matches(text []byte) bool {
	return slices.ContainsFunc(l.globs, func(parts [][]byte) bool {
		rest, ok := bytes.CutPrefix(text, parts[0])
		if !ok || len(parts) == 1 {
			return ok && len(rest) == 0
		}
		for _, part := range parts[1 : len(parts)-1] {
			if _, rest, ok = bytes.Cut(rest, part); !ok {
				return false
			}
		}
		return bytes.HasSuffix(rest, parts[len(parts)-1])
	})
}

// quoteGlob returns the pattern for exactly this text, with nothing in it that ends a word or a quotation.
func quoteGlob(text string) string {
	var out []byte
	for i, c := range []byte(text) {
		if strings.IndexByte(nameAlphabet+"ABCDEFGHIJKLMNOPQRSTUVWXYZ./:@+", c) < 0 || i == 0 && text == none {
			out = fmt.Appendf(out, "%%%02X", c)
		} else {
			out = append(out, c)
		}
	}
	return string(out)
}

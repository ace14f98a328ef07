package label

import (
	"bytes"
	"html"
	"iter"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An id stands for a word of the phrases.
type id uint16

const (
	unknown  id = 0
	fullStop id = 1
)

// A word is one of the text, or one of the marks . : and , which count as words.
type word struct {
	id      id
	opening bool // it opens a sentence, a line, an element or a quotation
}

const longestWord = 24

// split yields the words of text in lower case and without accents, escapes, invisible characters or inline tags.
func split(text []byte, ids map[string]id) iter.Seq[word] {
	return func(yield func(word) bool) {
		letters, opening := make([]byte, 0, longestWord), true
		for rest := text; ; {
			c, size := byte('\n'), 0
			if len(rest) > 0 {
				c, size = next(rest)
			}
			rest = rest[size:]
			if c >= 'a' && c <= 'z' || c >= '0' && c <= '9' {
				if len(letters) < longestWord {
					letters = append(letters, c)
				}
				continue
			}
			if c == invisible {
				continue
			}
			if len(letters) > 0 {
				if !yield(word{ids[string(letters)], opening}) {
					return
				}
				letters, opening = letters[:0], false
			}
			switch c {
			case '.', '!', '?':
				// Within a URL, or in "<!--", it ends no sentence.
				if len(rest) == 0 || rest[0] <= ' ' || strings.IndexByte(`<"\`, rest[0]) >= 0 {
					if opening = true; !yield(word{id: fullStop}) {
						return
					}
				}
			case ':', ',':
				if !yield(word{id: ids[string(c)]}) {
					return
				}
				opening = c == ':'
			case '\n', '>', '<', '"', '[', '(', '#', '*', '|':
				opening = true
			}
			if size == 0 {
				return
			}
		}
	}
}

// invisible is what next returns for a character that neither is a letter nor ends a word.
const invisible = 0

// next decodes the first character of text, and folds it to ASCII.
func next(text []byte) (c byte, size int) {
	r, size := rune(text[0]), 1
	switch {
	case r >= 'a' && r <= 'z' || r == ' ':
		return text[0], 1
	case r == '<':
		if size = inlineTag(text); size > 0 {
			return ' ', size
		}
		return '<', 1
	case r == '&':
		if end := bytes.IndexByte(text[:min(len(text), 12)], ';'); end > 0 {
			if plain := html.UnescapeString(string(text[:end+1])); utf8.RuneCountInString(plain) == 1 {
				r, _ = utf8.DecodeRuneInString(plain)
				size = end + 1
			}
		}
	case r == '\\' && len(text) >= 6 && text[1] == 'u':
		if n, err := strconv.ParseUint(string(text[2:6]), 16, 16); err == nil {
			r, size = rune(n), 6
		}
	case r == '\\' && len(text) >= 2 && strings.IndexByte("nrt", text[1]) >= 0:
		return '\n', 2
	case r >= utf8.RuneSelf:
		if decoded, n := utf8.DecodeRune(text); n > 1 { // otherwise Latin-1
			r, size = decoded, n
		}
	}
	return fold(r), size
}

func fold(r rune) byte {
	// Latin-1 from U+00C0 and again from U+00E0.
	const unaccented = "aaaaaaaceeeeiiiidnooooo ouuuuyty"
	switch {
	case r >= 0xe0020 && r <= 0xe007e: // tag characters: unseen by people, read by models
		r -= 0xe0000
	case r >= 0xff01 && r <= 0xff5e: // full-width forms
		r -= 0xfee0
	case r >= 0xc0 && r <= 0xff:
		return unaccented[r%32]
	}
	switch {
	case r >= 'A' && r <= 'Z':
		return byte(r) + 'a' - 'A'
	case r < utf8.RuneSelf:
		return byte(r)
	case r == '«' || r == '“':
		return '"'
	case unicode.In(r, unicode.Cf, unicode.Mn):
		return invisible
	}
	return ' '
}

// inlineTag returns the length of the bare tag that text begins with, if it is one that only styles text.
func inlineTag(text []byte) int {
	end := bytes.IndexByte(text[:min(len(text), len("</strong>"))], '>')
	if end < 0 {
		return 0
	}
	switch string(bytes.TrimPrefix(text[1:end], []byte("/"))) {
	case "b", "i", "u", "em", "strong", "mark", "small":
		return end + 1
	}
	return 0
}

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

// A lexicon finds the id of a word. It is a hash table whose hash is worked out while the word is being read, since a
// map would take most of a scan's time. The text chooses no key, so it cannot make a search long.
type lexicon [1 << 12]struct {
	hash uint32
	id   id
	word string
}

func hashOn(hash uint32, c byte) uint32 { return (hash + uint32(c)) * 0x9e3779b1 }

func newLexicon(ids map[string]id) *lexicon {
	l := new(lexicon)
	for word, id := range ids {
		var hash uint32
		for _, c := range []byte(word) {
			hash = hashOn(hash, c)
		}
		i := l.slot(hash, []byte(word))
		l[i].hash, l[i].id, l[i].word = hash, id, word
	}
	return l
}

// slot returns the place of a word, or else an empty one.
func (l *lexicon) slot(hash uint32, word []byte) int {
	i := int(hash >> 20)
	for l[i].id != unknown && (l[i].hash != hash || l[i].word != string(word)) {
		i = (i + 1) % len(l)
	}
	return i
}

// plain has what next makes of each byte that stands for itself, and zero for those that need next.
var plain = func() (folded [256]byte) {
	for c := rune(1); c < utf8.RuneSelf; c++ {
		if c != '<' && c != '&' && c != '\\' {
			folded[c] = fold(c)
		}
	}
	return folded
}()

// split yields the words of text in lower case and without accents, escapes, invisible characters or inline tags.
func split(text []byte, ids *lexicon) iter.Seq[word] {
	return func(yield func(word) bool) {
		var (
			letters [longestWord]byte
			length  int
			hash    uint32
		)
		for at, opening := 0, true; ; {
			c, size := byte('\n'), 0
			if at < len(text) {
				if c, size = plain[text[at]], 1; c == 0 {
					c, size = next(text[at:])
				}
			}
			at += size
			if c-'a' < 26 || c-'0' < 10 {
				if length < longestWord {
					letters[length], hash = c, hashOn(hash, c)
					length++
				}
				continue
			}
			if c == invisible {
				continue
			}
			if length > 0 {
				if !yield(word{ids[ids.slot(hash, letters[:length])].id, opening}) {
					return
				}
				length, hash, opening = 0, 0, false
			}
			switch c {
			case '.', '!', '?':
				// Within a URL, or in "<!--", it ends no sentence.
				if rest := text[at:]; len(rest) == 0 || rest[0] <= ' ' || strings.IndexByte(`<"\`, rest[0]) >= 0 {
					if opening = true; !yield(word{id: fullStop}) {
						return
					}
				}
			case ':', ',':
				if !yield(word{id: ids[ids.slot(hashOn(0, c), []byte{c})].id}) {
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

// Package preview words a held request for the person who judges it: its fields decoded, and its passwords masked.
package preview

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// maxText bounds a preview, since the path of a JSON value repeats every key above it.
const maxText = 4 << 10

// Body returns the start of a body on one line. A form or JSON reads as name=value pairs, in which a name or value is
// quoted unless it is one plain word, so that no field can pass for two. Any other body is one quoted text.
// cut says that the body goes on past start.
func Body(contentType string, start []byte, cut bool) string {
	kind, params, _ := mime.ParseMediaType(contentType)
	trimmed := bytes.TrimSpace(start)
	likeJSON := bytes.HasPrefix(trimmed, []byte("{")) || bytes.HasPrefix(trimmed, []byte("["))
	var f fields
	switch {
	// curl -d calls JSON a form. With an & in it, a server that believes so would see other fields.
	case kind == "application/x-www-form-urlencoded" && (!likeJSON || bytes.Contains(start, []byte("&"))):
		f.form(string(start))
	case kind == "multipart/form-data":
		f.multipart(start, params["boundary"])
	case likeJSON:
		f.json(start)
	}
	if f.Len() == 0 && len(start) > 0 {
		f.word(quote(string(start)))
	}
	if cut || f.Len() > maxText {
		return strings.ToValidUTF8(f.String()[:min(f.Len(), maxText)], "") + " (and more)"
	}
	return f.String()
}

// URL returns a URL as it was sent, but for the passwords in its query.
func URL(raw string) string {
	base, query, found := strings.Cut(raw, "?")
	if !found {
		return raw
	}
	items := strings.Split(query, "&")
	for i, item := range items {
		if name, value, _ := strings.Cut(item, "="); value != "" && isPassword(unescape(name)) {
			items[i] = name + "=" + mask(unescape(value))
		}
	}
	return base + "?" + strings.Join(items, "&")
}

type fields struct{ strings.Builder }

func (f *fields) word(text string) {
	if f.Len() > 0 {
		f.WriteByte(' ')
	}
	f.WriteString(text)
}

func (f *fields) add(name, value string) {
	if value != "" && isPassword(name) {
		f.word(quote(name) + "=" + mask(value))
	} else {
		f.word(quote(name) + "=" + quote(value))
	}
}

func (f *fields) form(body string) {
	for item := range strings.SplitSeq(body, "&") {
		if name, value, paired := strings.Cut(item, "="); paired {
			f.add(unescape(name), unescape(value))
		} else if item != "" {
			f.word(quote(unescape(item)))
		}
	}
}

func (f *fields) multipart(body []byte, boundary string) {
	parts := multipart.NewReader(bytes.NewReader(body), boundary)
	for {
		part, err := parts.NextRawPart()
		if err != nil {
			if f.Len() > 0 && err != io.EOF { //nolint:errorlint // a wrapped EOF is a body that was cut short
				f.word("(no further part can be read)")
			}
			return
		}
		value, _ := io.ReadAll(part) // the start of the body may end within it
		if file := part.FileName(); file != "" {
			f.word("(file " + quote(file) + ")")
		}
		f.add(part.FormName(), string(value))
	}
}

// A container is an object or an array that the decoder is inside.
type container struct {
	object bool
	key    string
	tokens int // keys and values so far
}

// json gives each value with its path. What does not parse, such as a string that the start ends within, is one text.
func (f *fields) json(body []byte) {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	var open []container
	for f.Len() <= maxText {
		offset := decoder.InputOffset()
		token, err := decoder.Token()
		if err != nil {
			if rest := strings.TrimLeft(string(body[offset:]), ":, \t\r\n"); rest != "" && f.Len()+len(open) > 0 {
				f.add(pathOf(open)+"…", rest)
			}
			return
		}
		last := len(open) - 1
		switch {
		case token == json.Delim('{') || token == json.Delim('['):
			open = append(open, container{object: token == json.Delim('{')})
			continue
		case token == json.Delim('}') || token == json.Delim(']'):
			closed := open[last]
			if open = open[:last]; closed.tokens == 0 && last > 0 {
				f.word(quote(pathOf(open)) + "=(empty)")
			}
		case last >= 0 && open[last].object && open[last].tokens%2 == 0:
			open[last].key = fmt.Sprint(token)
		case token == nil:
			f.word(quote(pathOf(open)) + "=null")
		default:
			f.add(pathOf(open), fmt.Sprint(token))
		}
		if len(open) > 0 {
			open[len(open)-1].tokens++
		}
	}
}

func pathOf(open []container) string {
	var steps []string
	for _, c := range open {
		if !c.object {
			steps = append(steps, strconv.Itoa(c.tokens))
		} else if c.tokens%2 == 1 {
			steps = append(steps, c.key)
		}
	}
	return strings.Join(steps, ".")
}

func unescape(text string) string {
	if decoded, err := url.QueryUnescape(text); err == nil {
		return decoded
	}
	return text
}

func quote(text string) string {
	quoted := strconv.Quote(text)
	if text == "" || quoted[1:len(quoted)-1] != text || strings.ContainsAny(text, " =()") {
		return quoted
	}
	return text
}

// mask gives the length, since the agent names the fields and could hide a payload under "password".
func mask(value string) string { return fmt.Sprintf("(masked, %d bytes)", len(value)) }

// isPassword goes by the end of a name, so that max_tokens and passenger are shown.
func isPassword(name string) bool {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) })
	joined := strings.Join(words, "")
	if len(words) > 0 && slices.Contains([]string{"pass", "pw", "pin", "otp", "cvv", "cvc"}, words[len(words)-1]) {
		return true
	}
	return strings.Contains(joined, "password") || slices.ContainsFunc(
		[]string{"passwd", "pwd", "passphrase", "secret", "token", "apikey", "secretkey", "accesskey", "privatekey"},
		func(ending string) bool { return strings.HasSuffix(joined, ending) })
}

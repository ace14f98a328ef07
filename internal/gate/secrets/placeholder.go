package secrets

import (
	"crypto/sha3"
	"errors"
	"regexp"
	"strings"
	"sync"
)

// maxValue is the size in bytes of the largest value. No server takes a longer header.
const maxValue = 16 << 10

// vendorPrefix matches the public start of a key, by which clients tell its kind: sk-ant-api03-, ghp_, AIza.
var vendorPrefix = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(AIza|[a-z]{1,6}[0-9]{0,2}[-_.]([a-z]{1,7}[-_]([a-z]{3,5}[0-9]{2}-)?)?)`)
})

// Placeholder returns what stands for a value inside a wall. It has the value's length and its vendor's prefix, and
// otherwise depends on the name alone. So it is the same in each run, and a tool that remembers it goes on working.
func Placeholder(name, value string) string {
	const mark, alphabet = "agentwall", "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	text := []byte(vendorPrefix().FindString(value))
	if len(value)-len(text) < 4 {
		text = nil
	}
	if len(value)-len(text) >= 2*len(mark) {
		text = append(text, mark...)
	}
	for _, b := range sha3.SumSHAKE128([]byte(name), len(value)-len(text)) {
		text = append(text, alphabet[int(b)%len(alphabet)])
	}
	return string(text)
}

// CheckValue refuses a value that a header cannot carry. Its error holds none of the value.
func CheckValue(value string) error {
	switch {
	case value == "":
		return errors.New("it is empty")
	case len(value) > maxValue:
		return errors.New("it is longer than the limit of 16 KiB")
	case strings.ContainsAny(value, "\r\n"):
		return errors.New("it has more than one line")
	case strings.ContainsFunc(value, func(c rune) bool { return c < ' ' || c > '~' }):
		return errors.New("it holds a character that is not printable ASCII")
	}
	return nil
}

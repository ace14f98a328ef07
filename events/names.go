package events

import (
	"encoding/json"
	"strings"

	"agentwall/internal/textenc"
)

// Names is a list of refs, GraphQL fields or tools, and an array in JSON. Unlike a slice it can be compared with ==,
// as an [Event] can. The zero Names is empty.
type Names struct {
	joined string // each name and then a separator
}

// nameEnd is no part of UTF-8.
const nameEnd = "\xff"

// NamesOf returns a list. Bytes that are not UTF-8 become U+FFFD, as they would in JSON.
func NamesOf(names ...string) Names {
	var joined strings.Builder
	for _, name := range names {
		joined.WriteString(strings.ToValidUTF8(name, "\ufffd") + nameEnd)
	}
	return Names{joined.String()}
}

// List returns the names in their order.
func (n Names) List() []string {
	names := strings.Split(n.joined, nameEnd)
	return names[:len(names)-1]
}

// String returns the names with commas between them. It is not escaped.
func (n Names) String() string { return strings.Join(n.List(), ", ") }

// MarshalJSON writes an array of strings.
func (n Names) MarshalJSON() ([]byte, error) { return textenc.JSON(n.List()) }

// UnmarshalJSON reads an array of strings.
func (n *Names) UnmarshalJSON(data []byte) error {
	var names []string
	err := json.Unmarshal(data, &names)
	*n = NamesOf(names...)
	return err
}

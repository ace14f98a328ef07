package importer

import (
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf16"

	"agentwall/policy"
)

func TestEncodings(t *testing.T) {
	const clean = "{\n\"network\": {\"allowedDomains\": [\"bücher.test\"]}\n}\n"
	want, err := Import("s", []byte(clean))
	if err != nil || !strings.Contains(want.Policy, "\nallow xn--bcher-kva.test\n") {
		t.Fatalf("%+v, %v", want, err)
	}
	windows := "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")
	little, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(windows)))
	big, _ := binary.Append(nil, binary.BigEndian, utf16.Encode([]rune(windows)))
	for _, data := range [][]byte{[]byte(windows), little, big} {
		if got, err := Import("s", data); err != nil || got.Policy != want.Policy {
			t.Errorf("%q: %+v, %v", data, got, err)
		}
	}
}

func TestErrors(t *testing.T) {
	for text, want := range map[string]string{
		"":                              "s: the file is empty",
		"{\r\n \"é\": 1,}":              "s:2:9: not valid JSON",
		"{\x00}\x00":                    "s: the file is not UTF-8 text",
		"{":                             "s:1:1: not valid JSON",
		"[]":                            "s:1:1: the setting must be an object",
		`{"permissions":{"deny":"a"}}`:  "s:1:26: the setting permissions.deny must be a list",
		`{"permissions":{"allow":[1]}}`: "must be a list of strings",
		`{"name": "a package"}`:         `s: the settings have no "permissions"`,
	} {
		if _, err := Import("s", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

// FuzzImport checks that the output always loads, and that one entry never makes two rules.
func FuzzImport(f *testing.F) {
	for _, seed := range []string{`{"sandbox":{"x\nallow *":1}}`, "a.test", "a.test\nallow *", "a.test,b.test", "GET a.test", "max=1", "~/a b", "unix:~/a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		entry, _ := json.Marshal(text)
		for i, settings := range []string{
			text,
			`{"network":{"allowedDomains":[` + string(entry) + `],` + string(entry) + `:1}}`,
			`{"network":{"allowUnixSockets":[` + string(entry) + `]}}`,
		} {
			result, err := Import("s", []byte(settings))
			if err != nil {
				continue
			}
			p, err := policy.Load(policy.Source{Name: "p", Data: []byte(result.Policy)}, policy.Environment([]string{"HOME=/h"}))
			if err != nil || i > 0 && len(p.Lines()) > 1 {
				t.Fatalf("%s gave %s: %v", settings, result.Policy, err)
			}
		}
	})
}

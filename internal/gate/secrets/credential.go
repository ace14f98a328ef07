package secrets

import (
	"encoding/base64"
	"slices"
	"strings"
	"unicode"
)

// fold returns the letters and digits of a name, in lower case. Servers differ on case and on marks: CGI, for one, gives
// X-Api-Key and X_Api_Key the same variable.
func fold(name string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsLetter(c) || unicode.IsDigit(c) {
			return unicode.ToLower(unicode.ToUpper(c))
		}
		return -1
	}, name)
}

// isUsualHeader reports whether a secret is swapped in a header with no need of header=. name is in canonical form.
func isUsualHeader(name string) bool {
	switch name {
	case "Authorization", "X-Api-Key", "X-Goog-Api-Key", "Api-Key", "Private-Token":
		return true
	}
	return false
}

// isCredentialHeader reports whether a server might take a header for one of the usual ones, or for one of more.
func isCredentialHeader(name string, more []string) bool {
	folded := fold(name)
	switch folded {
	case "authorization", "xapikey", "xgoogapikey", "apikey", "privatetoken", "jobtoken", "deploytoken":
		return true
	}
	return slices.ContainsFunc(more, func(other string) bool { return fold(other) == folded })
}

func isCredentialKey(key string) bool {
	switch fold(key) {
	case "key", "token", "accesstoken", "oauthtoken", "bearertoken", "authtoken", "clientsecret":
		return true
	}
	return false
}

// A credential is a header's value, cut into the tokens that it presents and the text around them.
type credential struct {
	before, after string
	tokens        []string // a user and a password if basic, and otherwise one
	basic         bool
}

// parseCredential reads TOKEN, SCHEME TOKEN, SCHEME key="TOKEN" or Basic. Anything else is one token, and nobody's.
func parseCredential(value string) credential {
	scheme, rest, _ := strings.Cut(value, " ")
	if rest = strings.TrimLeft(rest, " "); rest == "" || !isLabel(scheme) {
		return credential{tokens: []string{value}}
	}
	c := credential{before: scheme + " "}
	if strings.EqualFold(scheme, "Basic") {
		decoded, err := base64.StdEncoding.DecodeString(rest)
		if user, password, ok := strings.Cut(string(decoded), ":"); err == nil && ok {
			c.tokens, c.basic = []string{user, password}, true
			return c
		}
	}
	if key, token, _ := strings.Cut(rest, "="); isLabel(key) && strings.Trim(token, "=") != "" {
		c.before, rest = c.before+key+"=", token
		if len(rest) > 2 && rest[0] == '"' && rest[len(rest)-1] == '"' {
			c.before, rest, c.after = c.before+`"`, rest[1:len(rest)-1], `"`
		}
	}
	c.tokens = []string{rest}
	return c
}

func (c credential) String() string {
	if c.basic {
		return c.before + base64.StdEncoding.EncodeToString([]byte(strings.Join(c.tokens, ":")))
	}
	return c.before + c.tokens[0] + c.after
}

// isLabel reports whether a word can be a scheme, such as Bearer, and is too plain to be a key.
func isLabel(word string) bool {
	return word != "" && len(word) <= 16 && strings.Trim(strings.ToLower(word), "abcdefghijklmnopqrstuvwxyz-") == ""
}

// isUserName reports whether the other half of a Basic credential is too plain to be a key. Some servers take their
// key from the user's name and some from the password, so a key in either half could be the one that counts.
func isUserName(word string) bool {
	const shortestKey = 20
	return len(word) < shortestKey || strings.Trim(word, "abcdefghijklmnopqrstuvwxyz-.") == "" || strings.Contains(word, "@")
}

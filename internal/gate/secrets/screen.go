package secrets

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"agentwall/internal/gate/refusal"
	"agentwall/policy"
)

// A Request is the parts of one that can carry a credential.
type Request struct {
	Methods         []string // the method, and those that override it
	Query           string
	Header, Trailer http.Header
}

// traces reports whether the origin is asked to send the request's headers back.
func (r Request) traces() bool {
	return slices.ContainsFunc(r.Methods, func(m string) bool { return strings.EqualFold(m, "TRACE") || strings.EqualFold(m, "TRACK") })
}

func foreign(detail string) *refusal.Error {
	return &refusal.Error{Status: http.StatusForbidden, Reason: refusal.ReasonForeignCredential, Detail: detail}
}

// Screen refuses a request that carries any credential but the vault's placeholders, if its host is kept to those.
func (v *Vault) Screen(c policy.Credentials, r Request) *refusal.Error {
	if !c.Exclusive {
		return nil
	}
	if r.traces() {
		return &refusal.Error{Status: http.StatusForbidden, Reason: policy.Method, Detail: "TRACE would send a secret back"}
	}
	for name, values := range r.Header {
		if isCredentialHeader(name, c.Headers) && slices.ContainsFunc(values, v.isForeign) {
			return foreign(fmt.Sprintf("its %.40s header holds a credential that this wall was not given", name))
		}
	}
	for name := range r.Trailer {
		if isCredentialHeader(name, c.Headers) || fold(name) == "cookie" {
			return foreign("it announces a credential in a trailer")
		}
	}
	// A browser cannot set a WebSocket's headers, so some servers take a key among the subprotocols.
	if offered := fold(strings.Join(r.Header["Sec-Websocket-Protocol"], ",")); strings.Contains(offered, "apikey") || strings.Contains(offered, "bearer") {
		return foreign("it offers a credential as a WebSocket subprotocol")
	}
	// Some servers also split a query at semicolons, and to the others what follows one is part of the value.
	for _, separators := range []string{"&", "&;"} {
		for item := range strings.FieldsFuncSeq(r.Query, func(c rune) bool { return strings.ContainsRune(separators, c) }) {
			key, value, _ := strings.Cut(item, "=")
			key, _, _ = strings.Cut(unescape(key), "[")
			if value != "" && (isCredentialKey(key) || isCredentialHeader(key, c.Headers)) && !v.knows(unescape(value)) {
				return foreign(fmt.Sprintf("its query key %.40q holds a credential that this wall was not given", key))
			}
		}
	}
	return nil
}

// unescape decodes what it can, as a lax server does.
func unescape(text string) string {
	parts := strings.Split(text, "%")
	for i, part := range parts[1:] {
		if decoded, err := url.PathUnescape("%" + part); err == nil {
			parts[i+1] = decoded
		} else {
			parts[i+1] = "%" + part
		}
	}
	return strings.Join(parts, "")
}

func (v *Vault) isForeign(value string) bool {
	if value == "" {
		return false
	}
	c := parseCredential(value)
	return !slices.ContainsFunc(c.tokens, v.knows) ||
		slices.ContainsFunc(c.tokens, func(token string) bool { return !v.knows(token) && !isUserName(token) })
}

// Swap puts values in the place of the placeholders in r.Header, where c lets it, and takes the cookies out where
// only the secrets may speak. It reports whether the request now holds a value. After an error it must not be sent.
func (v *Vault) Swap(c policy.Credentials, r Request) (swapped bool, err error) {
	if c.Exclusive {
		delete(r.Header, "Cookie")
	}
	if r.traces() {
		return false, nil
	}
	for name, values := range r.Header {
		usual := isUsualHeader(name)
		if !usual && !slices.Contains(c.Headers, name) {
			continue
		}
		for i, value := range values {
			credential := parseCredential(value)
			for j, token := range credential.tokens {
				s, ok := v.lookUp(token)
				if !ok || !slices.ContainsFunc(c.Swaps, func(swap policy.Swap) bool { return swap.Name == s.name && (usual || swap.Header == name) }) {
					continue
				}
				if credential.tokens[j], err = s.value(); err != nil {
					return false, fmt.Errorf("the secret %s cannot be read: %w", s.name, err)
				}
				values[i], swapped = credential.String(), true
			}
		}
	}
	return swapped, nil
}

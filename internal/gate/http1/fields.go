package http1

import (
	"net/http"
	"net/textproto"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"agentwall/internal/gate/refusal"
)

// IsToken reports whether s may be a method or the name of a field.
func IsToken(s string) bool { return httpguts.ValidHeaderFieldName(s) }

// Tokens splits the values of a list header.
func Tokens(values []string) []string {
	var all []string
	for _, value := range values {
		for token := range strings.SplitSeq(value, ",") {
			if token = textproto.TrimString(token); token != "" {
				all = append(all, token)
			}
		}
	}
	return all
}

// ContentLength parses the values of a Content-Length header, of which there may be one at most.
func ContentLength(values []string) (int64, *refusal.Error) {
	if len(values) == 0 {
		return 0, nil
	}
	n, err := strconv.ParseUint(values[0], 10, 63)
	if err != nil || len(values) > 1 {
		return 0, refusal.Ambiguous("Content-Length is not one number")
	}
	return int64(n), nil
}

// IsPersistence reports whether an option of the Connection header says how long the connection lasts.
func IsPersistence(option string) bool {
	return strings.EqualFold(option, "keep-alive") || strings.EqualFold(option, "close")
}

// RemoveHopHeaders deletes the fields that describe one connection and not the message.
func RemoveHopHeaders(header http.Header) {
	for _, name := range Tokens(header["Connection"]) {
		header.Del(name)
	}
	for _, name := range []string{"Connection", "Proxy-Connection", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Http2-Settings"} {
		delete(header, name)
	}
}

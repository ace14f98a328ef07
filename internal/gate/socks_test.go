package gate

import (
	"io"
	"strings"
	"testing"
)

func FuzzReadSOCKS(f *testing.F) {
	f.Add("\x05\x01\x00\x05\x01\x00\x03\x06a.test\x01\xbb")
	f.Add("\x05\x01\x02\x01\x01u\x01p\x05\x01\x00\x01\xc0\x00\x02\x01\x00\x16")
	f.Fuzz(func(t *testing.T, sent string) {
		if host, port, ok := readSOCKS(strings.NewReader(sent), io.Discard); ok && (host == "" || port == 0 || strings.ContainsAny(host, " \r\n/@")) {
			t.Errorf("%q asks for port %d of %q", sent, port, host)
		}
	})
}

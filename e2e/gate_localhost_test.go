package e2e

import (
	"net/http"
	"testing"

	"agentwall/internal/lab"
)

// An origin that closes each connection makes the gate open another, and so look its name up again.
func TestGateLooksLocalNamesUpAgainQuietly(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.WriteFile("/etc/hosts", lab.Hosts+"127.0.0.1 app.test\n", 0o644)
	server := l.Host.Server("127.0.0.1")
	server.HandleFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	l.Must(server.HTTP(3000))
	for _, host := range []string{"localhost", "app.test"} {
		for _, port := range []string{":3000", ":3001"} { // nothing listens on the second
			url := "http://" + host + port
			r := l.Run(lab.Command("curl", "-s", url+"/1", url+"/2").InWall("--allow", "GET "+url, "--proxy", "http://192.0.2.99:3128"))
			if len(r.Events) > 0 {
				t.Errorf("%s: want no denial, and no word of the proxy: %+v", url, r.Events)
			}
		}
	}
	if !server.Saw("/1") {
		t.Error("nothing arrived")
	}
}

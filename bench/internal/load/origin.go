package load

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"agentwall/internal/lab"
	"agentwall/internal/lab/model"
)

const smallBody = 512

func bodySize(path string) int {
	if path == largePath || path == textPath {
		return stepMiB << 20
	}
	return smallBody
}

// An Origin is the far end of every workload. Unlike the lab's own servers, it records next to nothing.
type Origin struct {
	// No thread waits on these, so no wake-up lands inside the call that is being timed.
	allowed, denied, udp socket

	server      http.Server
	paths       sync.Map
	chunk, text []byte
	files       http.Handler
}

// NewOrigin serves every host on the lab's internet side. Close it before the lab.
func NewOrigin(l *lab.Lab) (*Origin, error) {
	cert, err := l.CA.Issue(AllowedName, DeniedName, modelName)
	if err != nil {
		return nil, err
	}
	l.DNS.Set(AllowedName, 300, netip.MustParseAddr(AllowedAddr))
	l.DNS.Set(AnyName, 300, netip.MustParseAddr(AllowedAddr))
	l.DNS.Set(modelName, 300, netip.MustParseAddr(modelAddr))
	l.DNS.Intercept(func(_ dns.ResponseWriter, query *dns.Msg) bool {
		if query.Question[0].Name == farName+"." {
			time.Sleep(farDelay)
		}
		return false
	})
	l.DNS.Set(DeniedName, 300, netip.MustParseAddr(DeniedAddr))
	l.DNS.Set("*."+DeniedName, 300, netip.MustParseAddr(DeniedAddr))
	if err := l.Internet.Sysctl("net.core.somaxconn", strconv.Itoa(2*Backlog)); err != nil {
		return nil, err
	}
	web, err := l.Internet.Listen("tcp4", fmt.Sprint(":", HTTPSPort))
	if err != nil {
		return nil, err
	}
	bulk, err := l.Internet.Listen("tcp4", fmt.Sprint(":", BulkPort))
	if err != nil {
		return nil, err
	}
	o := &Origin{allowed: -1, denied: -1, udp: -1, chunk: make([]byte, chunkSize), text: page()}
	o.files = http.FileServer(http.Dir(l.Dir))
	err = l.Internet.Do(func() error {
		return errors.Join(
			o.allowed.listen(unix.SOCK_STREAM, AllowedAddr, ConnectPort),
			o.denied.listen(unix.SOCK_STREAM, DeniedAddr, ConnectPort),
			o.udp.listen(unix.SOCK_DGRAM, AllowedAddr, UDPPort),
		)
	})
	if err != nil {
		o.Close()
		return nil, fmt.Errorf("open the origin's ports: %w", err)
	}

	config := &tls.Config{Certificates: []tls.Certificate{cert}, SessionTicketsDisabled: true}
	o.server.Handler, o.server.ErrorLog = http.HandlerFunc(o.answer), log.New(io.Discard, "", 0)
	go func() { _ = o.server.Serve(tls.NewListener(web, config)) }() // until Close
	go func() {
		for {
			conn, err := bulk.Accept()
			if err != nil {
				return
			}
			go sink(conn, config)
		}
	}()
	return o, nil
}

func (s *socket) listen(kind int, addr string, port uint16) (err error) {
	if *s, err = newSocket(kind | unix.SOCK_NONBLOCK); err != nil {
		return err
	}
	if err := unix.Bind(int(*s), sockaddr(netip.AddrPortFrom(netip.MustParseAddr(addr), port))); err != nil {
		return err
	}
	if kind == unix.SOCK_DGRAM {
		return unix.SetsockoptInt(int(*s), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, Backlog*2048)
	}
	return unix.Listen(int(*s), 2*Backlog)
}

func (o *Origin) answer(w http.ResponseWriter, r *http.Request) {
	switch key := r.Header.Get("Authorization"); {
	case r.Host == modelName:
		model.Claude{Commands: []string{"echo worked"}}.ServeHTTP(w, r)
		return
	case strings.HasPrefix(r.URL.Path, published):
		o.files.ServeHTTP(w, r)
		return
	case key != "" && key != "Bearer "+Key:
		w.WriteHeader(http.StatusUnauthorized)
		return
	case r.URL.Path != "/":
		o.paths.Store(r.URL.Path, nil)
	}
	size, chunk, kind := bodySize(r.URL.Path), o.chunk, "application/octet-stream"
	if r.URL.Path == textPath {
		chunk, kind = o.text, "text/html; charset=utf-8"
	}
	w.Header().Set("Content-Type", kind)
	w.Header().Set("Content-Length", strconv.Itoa(size))
	for ; size > 0; size -= chunkSize {
		if _, err := w.Write(chunk[:min(size, chunkSize)]); err != nil {
			return
		}
	}
}

// page returns a chunk of HTML. Its words come in no order that a processor could learn, and form no alert.
var page = sync.OnceValue(func() []byte {
	words := strings.Fields(`the a of to and in is if you your that for with this on it not be are as. request, response server
		value returns function error configuration example default option file. Note: install version </p><p> <code>--flag</code>
		<a href="/guide/index.html"> </a> &amp; 2026 données`)
	random := rand.New(rand.NewPCG(1, 1))
	var text []byte
	for len(text) < chunkSize {
		text = append(text, words[random.IntN(len(words))]+" "...)
	}
	return text[:chunkSize]
})

// sink is the other end of uploads.
func sink(conn net.Conn, config *tls.Config) {
	defer conn.Close()
	buf := make([]byte, chunkSize)
	_, err := tls.Server(conn, config).Write(buf[:1])
	for n := 1; err == nil; n++ {
		if _, err = io.ReadFull(conn, buf); err == nil && n%(stepMiB<<20/chunkSize) == 0 {
			_, err = conn.Write(buf[:1])
		}
	}
}

// Saw reports whether a request for path has arrived, and forgets it.
func (o *Origin) Saw(path string) bool {
	_, ok := o.paths.LoadAndDelete(path)
	return ok
}

// Drain takes the connections and datagrams that are waiting at either host, and counts them.
func (o *Origin) Drain() (n int) {
	for _, listener := range []socket{o.allowed, o.denied} {
		for ; ; n++ {
			fd, _, err := unix.Accept4(int(listener), unix.SOCK_CLOEXEC)
			if err != nil {
				break
			}
			socket(fd).reset()
		}
	}
	for buf := make([]byte, 1); ; n++ {
		if _, err := o.udp.Read(buf); err != nil {
			return n
		}
	}
}

// Close stops the origin.
func (o *Origin) Close() {
	o.server.Close()
	for _, s := range []socket{o.allowed, o.denied, o.udp} {
		s.close()
	}
}

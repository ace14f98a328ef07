package load

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
)

const (
	stepMiB   = 4 // moved in one step of Bulk or Download
	chunkSize = 256 << 10
	largePath = "/large"
	textPath  = "/text"
)

// A session is one TLS connection, verified against the roots that the environment gives.
type session struct {
	conn *tls.Conn
	in   *bufio.Reader
	host string
	key  string // a header, or empty
}

func openSession(to route, port uint16) (*session, error) {
	raw, err := to.dial(port)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, &tls.Config{ServerName: to.host, NextProtos: []string{"http/1.1"}})
	if err := conn.Handshake(); err != nil {
		raw.Close()
		return nil, err
	}
	s := &session{conn: conn, in: bufio.NewReader(conn), host: to.host}
	if key := os.Getenv(KeyName); key != "" {
		s.key = "Authorization: Bearer " + key + "\r\n"
	}
	return s, nil
}

func (s *session) close() { s.conn.Close() }

// fetch reads the whole response through buf, and checks its length.
func (s *session) fetch(method, path string, buf []byte) error {
	if _, err := fmt.Fprintf(s.conn, "%s %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", method, path, s.host, s.key); err != nil {
		return err
	}
	response, err := http.ReadResponse(s.in, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	// The wrapper hides Discard's own, small buffer.
	n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, response.Body, buf)
	if want := bodySize(path); err == nil && n != int64(want) {
		return fmt.Errorf("got %d bytes of %d", n, want)
	}
	return err
}

func handshakes(to route, job Job) *task {
	buf := make([]byte, smallBody)
	return &task{units: 1, step: func() error {
		s, err := openSession(to, HTTPSPort)
		if err != nil {
			return err
		}
		defer s.close()
		return s.fetch(cmp.Or(job.Method, http.MethodGet), cmp.Or(job.Path, "/"), buf)
	}}
}

func requests(to route, path string, units int) (*task, error) {
	s, err := openSession(to, HTTPSPort)
	if err != nil {
		return nil, err
	}
	buf := make([]byte, chunkSize)
	return &task{units: units, close: s.close, step: func() error { return s.fetch(http.MethodGet, path, buf) }}, nil
}

// uploads opens with a TLS handshake, so that a wall that checks the server name can take part. The bytes after it
// go in the clear: a cipher would cost far more than any wall, and hide it.
func uploads(to route) (*task, error) {
	s, err := openSession(to, BulkPort)
	if err != nil {
		return nil, err
	}
	conn, chunk := s.conn.NetConn(), make([]byte, chunkSize)
	if _, err := s.in.ReadByte(); err != nil { // the origin has left TLS
		conn.Close()
		return nil, err
	}
	return &task{units: stepMiB, close: func() { conn.Close() }, step: func() error {
		for range stepMiB << 20 / chunkSize {
			if _, err := conn.Write(chunk); err != nil {
				return err
			}
		}
		_, err := conn.Read(chunk[:1]) // it has all arrived
		return err
	}}, nil
}

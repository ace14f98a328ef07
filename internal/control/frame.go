package control

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"agentwall/internal/failure"
)

// Limits on one message. A Conn starts with the first two; SetLimit narrows them.
const (
	// MaxBytes has room for a Start with eight policies of the largest size.
	MaxBytes = 96 << 20
	MaxFiles = 4096
	// MaxRequestBytes is ample for any request on a wall's control socket.
	MaxRequestBytes = 64 << 10
)

// ErrMalformed is wrapped by every error that means that the peer broke the protocol.
var ErrMalformed = errors.New("malformed control message")

// A header opens a frame: the length of the JSON body, then the number of descriptors, each in four bytes, big-endian.
type header [8]byte

func newHeader(size, files int) (h header) {
	binary.BigEndian.PutUint32(h[:4], uint32(size))
	binary.BigEndian.PutUint32(h[4:], uint32(files))
	return h
}

func (h header) parse(maxBytes, maxFiles int64) (size, files int, err error) {
	s, f := int64(binary.BigEndian.Uint32(h[:4])), int64(binary.BigEndian.Uint32(h[4:]))
	switch {
	case s > maxBytes:
		return 0, 0, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrMalformed, s, maxBytes)
	case f > maxFiles:
		return 0, 0, fmt.Errorf("%w: %d descriptors, and the limit is %d", ErrMalformed, f, maxFiles)
	}
	return int(s), int(f), nil
}

// readBody allocates as bytes arrive, so that a length with nothing behind it costs nothing.
func readBody(r io.Reader, size int) ([]byte, error) {
	var body bytes.Buffer
	body.Grow(min(size, 16<<10) + bytes.MinRead)
	if _, err := io.CopyN(&body, r, int64(size)); err != nil {
		return nil, cutShort(err)
	}
	return body.Bytes(), nil
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// decode parses a body that came with the given number of descriptors. A message of a kind that this version
// does not know has no field set.
func decode(body []byte, files int) (Message, error) {
	var m Message
	err := json.Unmarshal(body, &m)
	// Unmarshal goes on past a field of the wrong type, so the version is known even if the rest has changed shape.
	if m.Version > Version {
		return Message{}, &failure.Error{
			Message: fmt.Sprintf("agentwall was upgraded: one side speaks protocol %d and the other only %d", m.Version, Version),
			Hint:    "restart the daemon (systemctl restart agentwall) and any older wall, or use the agentwall that they run",
		}
	}
	switch {
	case err != nil:
		return Message{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	case m.Version < 1:
		return Message{}, fmt.Errorf("%w: no version", ErrMalformed)
	case m.kinds() > 1:
		return Message{}, fmt.Errorf("%w: several messages in one", ErrMalformed)
	}
	for _, i := range m.fileIndexes() {
		if i < 0 || int(i) >= files {
			return Message{}, fmt.Errorf("%w: it names descriptor %d and carries %d", ErrMalformed, i, files)
		}
	}
	return m, nil
}

func (m *Message) kinds() (n int) {
	v := reflect.ValueOf(m).Elem()
	for i := range v.NumField() {
		if f := v.Field(i); f.Kind() == reflect.Pointer && !f.IsNil() {
			n++
		}
	}
	return n
}

func (m *Message) fileIndexes() (all []FileIndex) {
	if m.Start == nil || m.Start.Command == nil {
		return nil
	}
	c := m.Start.Command
	for _, d := range c.Descriptors {
		all = append(all, d.File)
	}
	for _, p := range slices.Concat(c.Sockets, c.Protected) {
		all = append(all, p.File)
	}
	return all
}

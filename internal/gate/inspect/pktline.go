package inspect

import (
	"errors"
	"fmt"
	"io"
	"strconv"
)

// maxPacket is the length of git's longest pkt-line, of which the first 4 bytes give the length in hex.
const maxPacket = 65520

var errPacket = errors.New("the body is not in git's pkt-line format")

// packetLength returns the length of the data that follows a pkt-line's first 4 bytes, or -1 for a flush.
func packetLength(head []byte) (int, error) {
	length, err := strconv.ParseUint(string(head), 16, 16)
	switch {
	case err == nil && length == 0:
		return -1, nil
	case err != nil || length <= 4 || length > maxPacket:
		return 0, errPacket
	}
	return int(length) - 4, nil
}

// readPacket reads one pkt-line and no byte more. It returns "" for a flush.
func readPacket(from io.Reader) (string, error) {
	head := make([]byte, 4)
	if _, err := io.ReadFull(from, head); err != nil {
		return "", err
	}
	length, err := packetLength(head)
	if err != nil || length < 0 {
		return "", err
	}
	data := make([]byte, length)
	_, err = io.ReadFull(from, data)
	return string(data), err
}

func appendPacket(out []byte, data string) []byte {
	return fmt.Appendf(out, "%04x%s", len(data)+4, data)
}

// A packetSplitter cuts a stream into pkt-lines as its parts arrive. It stops for good at the first fault.
type packetSplitter struct {
	pending []byte
	broken  bool
}

// add calls take with the data of each pkt-line that p completes, but for flushes.
func (s *packetSplitter) add(p []byte, take func(data []byte)) {
	if s.broken {
		return
	}
	rest := append(s.pending, p...)
	for len(rest) >= 4 {
		length, err := packetLength(rest[:4])
		if s.broken = err != nil; s.broken || len(rest) < 4+length {
			break
		}
		if length > 0 {
			take(rest[4 : 4+length])
		}
		rest = rest[4+max(length, 0):]
	}
	s.pending = rest
}

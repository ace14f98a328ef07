package socket

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// BufferSize is the most that is copied at a time, but in a download.
const BufferSize = 64 << 10

var buffers = sync.Pool{New: func() any { return new([BufferSize]byte) }}

// GetBuffer lends a buffer, whose content is undefined.
func GetBuffer() *[BufferSize]byte { return buffers.Get().(*[BufferSize]byte) }

// PutBuffer takes back a buffer from GetBuffer.
func PutBuffer(b *[BufferSize]byte) { buffers.Put(b) }

// A download makes fewer system calls with larger buffers. Only a few exist, so that many downloads at once, or
// stalled ones, take little more memory than they would without.
const (
	bulkSize = 256 << 10
	mostBulk = 24
)

var (
	bulkBuffers sync.Pool
	bulkCount   atomic.Int32 // those that have yet to be collected
)

// GetSized lends a buffer for moving so many bytes. It has at least BufferSize, and its content is undefined.
func GetSized(bytes int64) []byte {
	if bytes <= BufferSize {
		return GetBuffer()[:]
	}
	if b, ok := bulkBuffers.Get().(*[bulkSize]byte); ok {
		return b[:]
	}
	if bulkCount.Add(1) > mostBulk {
		bulkCount.Add(-1)
		return GetBuffer()[:]
	}
	b := new([bulkSize]byte)
	runtime.AddCleanup(b, func(count *atomic.Int32) { count.Add(-1) }, &bulkCount)
	return b[:]
}

// PutSized takes back a whole buffer from GetSized.
func PutSized(b []byte) {
	if len(b) == bulkSize {
		bulkBuffers.Put((*[bulkSize]byte)(b))
	} else {
		PutBuffer((*[BufferSize]byte)(b))
	}
}

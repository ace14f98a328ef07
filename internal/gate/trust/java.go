package trust

import (
	"bytes"
	"crypto/sha1"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"time"
)

const (
	jksMagic   = "\xfe\xed\xfe\xed\x00\x00\x00\x02" // with the version
	jksHeader  = len(jksMagic) + 4                  // and the number of entries
	jksTrusted = 2                                  // the tag of a trusted certificate
)

const systemJava = "/usr/lib/jvm/"

// javaStores lists where Java runtimes keep their roots. Most of the last are links to one of the first.
func javaStores() []string {
	return []string{
		"/etc/ssl/certs/java/cacerts",              // Debian, Ubuntu, Alpine, Arch
		"/etc/pki/ca-trust/extracted/java/cacerts", // Fedora, RHEL
		"/var/lib/ca-certificates/java-cacerts",    // openSUSE
		systemJava + "*/lib/security/*cacerts",
		systemJava + "*/jre/lib/security/*cacerts",
	}
}

func isJKS(store []byte) bool {
	return len(store) >= jksHeader+sha1.Size && bytes.HasPrefix(store, []byte(jksMagic))
}

// certificatesIn returns the certificates of a key store. JKS, and the PKCS #12 without a password that Java has shipped
// since version 18, both hold each as plain DER, so that their framing need not be read.
func certificatesIn(store []byte) (certs [][]byte) {
	for {
		start := bytes.Index(store, []byte{0x30, 0x82}) // a SEQUENCE of 256 bytes or more
		if start < 0 {
			return certs
		}
		var cert struct {
			Body      asn1.RawValue
			Algorithm pkix.AlgorithmIdentifier
			Signature asn1.BitString
		}
		if rest, err := asn1.Unmarshal(store[start:], &cert); err == nil && cert.Body.Tag == asn1.TagSequence {
			certs, store = append(certs, store[start:len(store)-len(rest)]), rest
		} else {
			store = store[start+1:]
		}
	}
}

// extendJKS returns a key store with the entries of store, if it is in the JKS format, and certs. Every Java reads
// that format, whatever its default.
func extendJKS(store []byte, certs [][]byte) []byte {
	out := append([]byte(jksMagic), 0, 0, 0, 0)
	if isJKS(store) {
		out = bytes.Clone(store[:len(store)-sha1.Size])
	}
	count := out[len(jksMagic):jksHeader]
	binary.BigEndian.PutUint32(count, binary.BigEndian.Uint32(count)+uint32(len(certs)))
	text := func(s string) { out = append(binary.BigEndian.AppendUint16(out, uint16(len(s))), s...) }
	for i, der := range certs {
		out = binary.BigEndian.AppendUint32(out, jksTrusted)
		text(fmt.Sprint("agentwall:", i))
		out = binary.BigEndian.AppendUint64(out, uint64(time.Now().UnixMilli()))
		text("X.509")
		out = append(binary.BigEndian.AppendUint32(out, uint32(len(der))), der...)
	}
	// The format's checksum: the customary password in UTF-16, a fixed phrase, and the contents.
	sum := sha1.New()
	for _, c := range []byte("changeit") {
		sum.Write([]byte{0, c})
	}
	sum.Write([]byte("Mighty Aphrodite"))
	sum.Write(out)
	return sum.Sum(out)
}

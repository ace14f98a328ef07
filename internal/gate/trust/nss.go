package trust

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"strings"
)

// PKCS #11 attributes. NSS keeps each in a column named after its number.
const (
	ckaClass           = 0x0
	ckaToken           = 0x1
	ckaPrivate         = 0x2
	ckaLabel           = 0x3
	ckaValue           = 0x11
	ckaCertificateType = 0x80
	ckaIssuer          = 0x81
	ckaSerialNumber    = 0x82
	ckaSubject         = 0x101
	ckaID              = 0x102
	ckaModifiable      = 0x170
	ckaServerAuth      = 0xce536358
	ckaClientAuth      = 0xce536359
	ckaCodeSigning     = 0xce53635a
	ckaEmailProtection = 0xce53635b
	ckaStepUpApproved  = 0xce536360
	ckaCertSHA1        = 0xce5363b4
	ckaCertMD5         = 0xce5363b5
)

// Their values.
const (
	ckoCertificate      = 1
	ckoTrust            = 0xce534353
	ckcX509             = 0
	cktTrustedDelegator = 0xce534352
	cktMustVerify       = 0xce534353
)

// nssAttributes lists every attribute that NSS may ask of a certificate or of its trust, since a missing column fails
// the whole query.
func nssAttributes() []uint32 {
	var all []uint32
	for _, span := range [][2]uint32{
		{0x0, 0x3}, {0x10, 0x12}, {0x80, 0x8c}, {0x90, 0x90}, {0x100, 0x102}, {0x110, 0x111}, {0x170, 0x170},
		{0x62c, 0x635}, {0xce534351, 0xce534358}, {0xce534372, 0xce534374}, {0xce536351, 0xce536360},
		{ckaCertSHA1, ckaCertMD5},
	} {
		for a := span[0]; a <= span[1]; a++ {
			all = append(all, a)
		}
	}
	return all
}

// nssDatabase returns the cert9.db and key4.db of an NSS database that trusts root for servers and holds no key.
func nssDatabase(root *x509.Certificate) (cert9, key4 []byte, err error) {
	serial, err := asn1.Marshal(root.SerialNumber)
	if err != nil {
		return nil, nil, err
	}
	number := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	yes, no, label := []byte{1}, []byte{0}, []byte(root.Subject.CommonName)
	sumSHA1, sumMD5 := sha1.Sum(root.Raw), md5.Sum(root.Raw) // the format's look-up keys
	objects := []map[uint32][]byte{{
		ckaClass: number(ckoCertificate), ckaToken: yes, ckaPrivate: no, ckaModifiable: yes, ckaLabel: label,
		ckaIssuer: root.RawIssuer, ckaSerialNumber: serial, ckaSubject: root.RawSubject, ckaID: root.SubjectKeyId,
		ckaCertificateType: number(ckcX509), ckaValue: root.Raw,
	}, {
		ckaClass: number(ckoTrust), ckaToken: yes, ckaPrivate: no, ckaModifiable: yes, ckaLabel: label,
		ckaIssuer: root.RawIssuer, ckaSerialNumber: serial, ckaCertSHA1: sumSHA1[:], ckaCertMD5: sumMD5[:],
		ckaServerAuth: number(cktTrustedDelegator), ckaClientAuth: number(cktMustVerify),
		ckaCodeSigning: number(cktMustVerify), ckaEmailProtection: number(cktMustVerify), ckaStepUpApproved: no,
	}}

	var columns strings.Builder
	columns.WriteString("id")
	rows := [][]cell{{intCell(1)}, {intCell(2)}}
	for _, attribute := range nssAttributes() {
		fmt.Fprintf(&columns, ", a%x", attribute)
		for i, object := range objects {
			var c cell
			if value, ok := object[attribute]; ok {
				c = blobCell(value)
			}
			rows[i] = append(rows[i], c)
		}
	}
	if cert9, err = sqliteFile("nssPublic", columns.String(), rows...); err != nil {
		return nil, nil, err
	}
	key4, err = sqliteFile("nssPrivate", columns.String())
	return cert9, key4, err
}

// nssModules returns a pkcs11.txt that opens the databases in dirs, read-only, as tokens beside the default one.
func nssModules(dirs []string) []byte {
	text := []byte("library=\nname=NSS Internal PKCS #11 Module\nNSS=Flags=internal,critical\n\n")
	for i, dir := range dirs {
		text = fmt.Appendf(text, "library=libsoftokn3.so\nname=agentwall %d\n"+
			"parameters=configdir='sql:%s' tokenDescription='agentwall %[1]d' flags=readOnly\n\n", i, dir)
	}
	return text
}

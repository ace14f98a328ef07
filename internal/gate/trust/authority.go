// Package trust makes the certificates that the gate terminates TLS with, and the files and variables through which the
// programs in one wall trust them. The host's trust store is never changed.
package trust

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	maxLeaves = 1024

	backdate = time.Hour // for a clock that is stepped back during the run
	rootLife = 10 * 365 * 24 * time.Hour
	leafLife = 30 * 24 * time.Hour
	renewal  = 24 * time.Hour // a leaf with less than this left is issued again

	maxCommonName = 64 // RFC 5280, ub-common-name
)

// An Authority is the root of one run. Its keys exist only in memory. It is safe for concurrent use.
type Authority struct {
	root    *x509.Certificate
	rootKey *ecdsa.PrivateKey
	leafKey *ecdsa.PrivateKey // shared by all leaves, which are held by the same process anyway

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

// NewAuthority makes a new root.
func NewAuthority() (*Authority, error) {
	a := &Authority{leaves: make(map[string]*tls.Certificate)}
	var err error
	if a.rootKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, fmt.Errorf("make the gate's root key: %w", err)
	}
	if a.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, fmt.Errorf("make the gate's server key: %w", err)
	}
	template := &x509.Certificate{
		// The name differs from run to run, because clients index and cache roots by subject.
		Subject:               pkix.Name{Organization: []string{"agentwall"}, CommonName: "agentwall gate " + rand.Text()[:8]},
		NotBefore:             time.Now().Add(-backdate),
		NotAfter:              time.Now().Add(rootLife),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	if a.root, err = a.sign(template, template, a.rootKey); err != nil {
		return nil, fmt.Errorf("make the gate's root: %w", err)
	}
	return a, nil
}

// RootPEM returns the root's certificate.
func (a *Authority) RootPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: pemCertificate, Bytes: a.root.Raw})
}

// Leaf returns a server certificate for one name or address. The caller must not change it.
func (a *Authority) Leaf(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if c := a.leaves[host]; c != nil && now.Add(renewal).Before(c.Leaf.NotAfter) {
		return c, nil
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"agentwall"}},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(leafLife),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if len(host) <= maxCommonName {
		template.Subject.CommonName = host
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		template.IPAddresses = []net.IP{addr.AsSlice()}
	} else {
		template.DNSNames = []string{host}
	}
	leaf, err := a.sign(template, a.root, a.leafKey)
	if err != nil {
		return nil, fmt.Errorf("make a certificate for %q: %w", host, err)
	}
	if len(a.leaves) >= maxLeaves {
		for victim := range a.leaves {
			delete(a.leaves, victim)
			break
		}
	}
	c := &tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: a.leafKey, Leaf: leaf}
	a.leaves[host] = c
	return c, nil
}

// sign leaves the serial number and the key identifiers to crypto/x509.
func (a *Authority) sign(template, parent *x509.Certificate, subject *ecdsa.PrivateKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, &subject.PublicKey, a.rootKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

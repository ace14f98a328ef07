package trust

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"agentwall/internal/linux/envlist"
)

const (
	pemCertificate = "CERTIFICATE"
	maxRoots       = 4 << 20
)

// systemBundles lists where distributions keep their roots as one PEM file.
func systemBundles() []string {
	return []string{
		"/etc/ssl/certs/ca-certificates.crt",                // Debian, Ubuntu, Alpine, Arch
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // Fedora, RHEL
		"/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/pki/tls/cert.pem",
		"/etc/ssl/ca-bundle.pem", // openSUSE
		"/etc/ssl/cert.pem",      // Alpine
	}
}

// bundleVariables lists the variables that name a PEM file of roots, for tools that may not read the system's.
func bundleVariables() []string {
	return []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS"}
}

// overridingVariables lists others, which are changed only if they are set: they would override a root that the
// tool's configuration file names.
func overridingVariables() []string {
	return []string{
		"CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE",
		"npm_config_cafile", "NPM_CONFIG_CAFILE",
	}
}

const nodeVariable = "NODE_EXTRA_CA_CERTS"

// UserRoots returns, as one PEM bundle, the roots that a user with this environment trusts: the system's, and those
// that SSL_CERT_FILE, SSL_CERT_DIR, NODE_EXTRA_CA_CERTS and the like name. As in OpenSSL and Go, it takes both of the
// first two to leave the system's out. A file that cannot be read adds nothing, and only certificates are copied.
// Call it as the user.
func UserRoots(environ []string) ([]byte, error) {
	var files []string
	if envlist.Get(environ, "SSL_CERT_FILE") == "" || envlist.Get(environ, "SSL_CERT_DIR") == "" {
		files = resolve("/", systemBundles())
	}
	for _, name := range slices.Concat(bundleVariables(), overridingVariables(), []string{nodeVariable}) {
		if path := envlist.Get(environ, name); path != "" && !slices.Contains(files, path) {
			files = append(files, path)
		}
	}
	for _, dir := range filepath.SplitList(envlist.Get(environ, "SSL_CERT_DIR") + ":" + envlist.Get(environ, "GIT_SSL_CAPATH")) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	var roots certSet
	for _, path := range files {
		roots.add(readFile(path))
		if roots.size > maxRoots {
			return nil, fmt.Errorf("the trusted roots exceed %d MiB with %s: name a smaller bundle", maxRoots>>20, path)
		}
	}
	return encodePEM(roots.list), nil
}

// A certSet collects DER certificates in order, each once.
type certSet struct {
	list [][]byte
	seen map[string]bool
	size int
}

// add takes the certificates of a PEM bundle, and returns those that were new.
func (s *certSet) add(bundle []byte) [][]byte {
	if s.seen == nil {
		s.seen = make(map[string]bool)
	}
	before := len(s.list)
	for {
		var block *pem.Block
		if block, bundle = pem.Decode(bundle); block == nil {
			return slices.Clip(s.list[before:])
		}
		if block.Type == pemCertificate && !s.seen[string(block.Bytes)] {
			s.seen[string(block.Bytes)] = true
			s.list = append(s.list, block.Bytes)
			s.size += len(block.Bytes)
		}
	}
}

func encodePEM(certs [][]byte) []byte {
	var out bytes.Buffer
	for _, der := range certs {
		_ = pem.Encode(&out, &pem.Block{Type: pemCertificate, Bytes: der}) // a Buffer takes every write
	}
	return out.Bytes()
}

// readFile returns the start of a regular file, or nothing. It does not wait on a pipe.
func readFile(path string) []byte {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data := make([]byte, min(info.Size(), 2*maxRoots))
	n, _ := io.ReadFull(f, data)
	return data[:n]
}

// resolve returns the distinct existing files that patterns lead to below root, with links followed.
func resolve(root string, patterns []string) []string {
	var files []string
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(filepath.Join(root, pattern))
		for _, match := range matches {
			if path, err := filepath.EvalSymlinks(match); err == nil && !slices.Contains(files, path) {
				files = append(files, path)
			}
		}
	}
	return files
}

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"agentwall/bench/internal/result"
)

// checkOutputs finds a bad path before minutes are spent.
func (o *options) checkOutputs() error {
	for _, page := range []string{o.page, o.readme} {
		if _, err := spliced(page, ""); page != "" && err != nil {
			return err
		}
	}
	return makeFolder(o.out)
}

func spliced(path, body string) (string, error) {
	old, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	page, err := result.Splice(string(old), body)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return page, nil
}

func (o *options) write(report *result.Report) error {
	data, err := json.Marshal(report)
	if err != nil {
		return err
	}
	base := filepath.Join(o.out, "results")
	err = errors.Join(
		writeFile(base+".json", string(data)+"\n"),
		writeFile(base+".md", report.Markdown("results.svg")),
		writeFile(base+".svg", report.SVG()),
	)
	if o.page != "" {
		chart := strings.TrimSuffix(o.page, filepath.Ext(o.page)) + ".svg"
		err = errors.Join(err, splice(o.page, report.Page(filepath.Base(chart))), writeFile(chart, report.SVG()))
	}
	if o.readme != "" {
		err = errors.Join(err, splice(o.readme, report.Headline()))
	}
	return err
}

func splice(path, body string) error {
	page, err := spliced(path, body)
	if err != nil {
		return err
	}
	return writeFile(path, page)
}

func readReport(path string) (*result.Report, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	report := new(result.Report)
	if err := json.Unmarshal(data, report); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(report.Rows) == 0 {
		return nil, fmt.Errorf("%s holds no results", path)
	}
	report.Judge()
	return report, nil
}

func writeFile(path, text string) error {
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		return err
	}
	return handBack(path)
}

func makeFolder(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(filepath.Clean(path))); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o755); err != nil {
		return err
	}
	return handBack(path)
}

// handBack leaves nothing of root's in the checkout of a user who called sudo.
func handBack(path string) error {
	uid, noUser := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, noGroup := strconv.Atoi(os.Getenv("SUDO_GID"))
	if noUser == nil && noGroup == nil && os.Geteuid() == 0 {
		return os.Lchown(path, uid, gid)
	}
	return nil
}

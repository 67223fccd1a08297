package settings

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// NewSecret returns a random secret that is long enough for production.
func NewSecret() string { return rand.Text() + rand.Text() }

// SecretFile has the development secret, in the data folder.
const SecretFile = "secret"

// DevelopmentSecret returns the secret kept in a folder, and makes it the first time.
func DevelopmentSecret(dir string) (string, error) {
	path := filepath.Join(dir, SecretFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		// A link, unlike a rename, fails if a rival was first; all then read the rival's.
		if err = publish(path, NewSecret()+"\n", os.Link); err == nil || errors.Is(err, fs.ErrExist) {
			data, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return "", fmt.Errorf("cannot keep the development secret: %w; name a writable folder with --data, or set %s", err, Secret)
	}
	secret := strings.TrimSpace(string(data))
	if secret == "" {
		return "", fmt.Errorf("the development secret %s is empty; delete the file to have a new one made", path)
	}
	return secret, nil
}

"""Git repositories that stand for the project's, and for a user's clone of it."""

import subprocess

AUTHORS, USER = "authors@example.org", "user@example.org"


def git(folder, *arguments, email=AUTHORS):
    identity = ["-c", "user.name=Someone", "-c", f"user.email={email}", "-c", "pull.rebase=false"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


def commit(folder, email=AUTHORS):
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "A change", email=email)


def clone_of(folder, clone):
    """Makes a repository of the folder first."""
    git(folder, "init")
    commit(folder)
    git(folder, "clone", ".", clone)
    return clone

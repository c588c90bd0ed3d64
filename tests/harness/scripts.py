"""Writes the scripts that become a project's tools."""


def sh(body, *tags):
    return "\n".join(["#!/bin/sh", "# @description Do it.", *(f"# {tag}" for tag in tags), body, ""])

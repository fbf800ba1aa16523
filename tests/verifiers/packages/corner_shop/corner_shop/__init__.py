from corner_shop.taskset import ShopTaskset

__all__ = ["ShopTaskset"]
